# @package report.github
_target_: ragci.hosts.github.Comment
name: ragci
token_env: GITHUB_TOKEN
