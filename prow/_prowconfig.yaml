# Goes into openshift/release as core-services/prow/02_config/ORG/REPO/_prowconfig.yaml. See docs/ci.md.
tide:
  queries:
  - labels:
    - approved
    - lgtm
    missingLabels:
    - do-not-merge/hold
    - do-not-merge/invalid-owners-file
    - do-not-merge/work-in-progress
    repos:
    - ORG/REPO
