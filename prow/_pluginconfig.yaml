# Goes into openshift/release as core-services/prow/02_config/ORG/REPO/_pluginconfig.yaml. See docs/ci.md.
approve:
- repos:
  - ORG/REPO
  require_self_approval: false
lgtm:
- repos:
  - ORG/REPO
plugins:
  ORG/REPO:
    plugins:
    - approve
    - assign
    - blunderbuss # asks the reviewers in OWNERS
    - hold
    - lgtm
    - override # for a smoke test that fails because the cluster with cards is down
    - trigger # /test, /retest and /ok-to-test
    - verify-owners
    - wip
triggers:
- repos:
  - ORG/REPO
  trusted_apps:
  - openshift-merge-bot
