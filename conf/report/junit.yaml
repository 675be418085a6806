# @package report.junit
_target_: ragci.report.files.JUnit
path: .ragci/junit.xml
