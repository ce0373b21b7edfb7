<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="6" failures="0" errors="0" skipped="1" time="0.560">
  <testsuite name="test-cpu" tests="6" failures="0" errors="0" skipped="1" time="0.560">
    <testcase classname="tests/test_greeter.py" name="test_slow" time="0.509" file="tests/test_greeter.py" line="8" />
    <testcase classname="tests/test_greeter.py" name="test_scale" time="0.003" file="tests/test_greeter.py" line="12" />
    <testcase classname="tests/test_greeter.py" name="test_the_locked_commit_is_patched" time="0.030" file="tests/test_greeter.py" line="16" />
    <testcase classname="tests/test_greeter.py" name="test_parity[0]" time="0.003" file="tests/test_greeter.py" line="20" />
    <testcase classname="tests/test_greeter.py" name="test_parity[1]" time="0.014" file="tests/test_greeter.py" line="20" />
    <testcase classname="tests/test_greeter.py" name="test_skipped" time="0.001" file="tests/test_greeter.py" line="25">
      <skipped message="shows a skipped test" type="skipped" />
    </testcase>
  </testsuite>
</testsuites>
