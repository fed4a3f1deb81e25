# ci-operator only clones the repository in this image. The jobs run in images of ours.
build_root_image:
  namespace: openshift
  name: release
  tag: rhel-9-release-golang-1.24-openshift-4.20
