# @package report.metrics
_target_: ragci.report.files.Metrics
path: .ragci/metrics.txt
