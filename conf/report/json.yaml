# @package report.json
_target_: ragci.report.files.Json
path: .ragci/report.json
