# @package report.gitlab
_target_: ragci.hosts.gitlab.Note
name: ragci
token_env: RAGCI_GITLAB_TOKEN
