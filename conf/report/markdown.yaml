# @package report.markdown
_target_: ragci.report.files.Markdown
path: .ragci/report.md
max_bytes: 65000
