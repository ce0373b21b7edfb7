<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="1" failures="0" errors="0" skipped="0" time="0.507">
  <testsuite name="test-cpu" tests="1" failures="0" errors="0" skipped="0" time="0.507">
    <testcase classname="tests/test_greeter.py" name="test_slow" time="0.507" file="tests/test_greeter.py" line="8" />
  </testsuite>
</testsuites>
