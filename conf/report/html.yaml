# @package report.html
_target_: ragci.report.files.Html
path: .ragci/report.html
max_trace_bytes: 10000000
