<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="6" failures="1" errors="0" skipped="1" time="0.599">
  <testsuite name="test-cpu" tests="6" failures="1" errors="0" skipped="1" time="0.599">
    <testcase classname="tests/test_greeter.py" name="test_slow" time="0.521" file="tests/test_greeter.py" line="8" />
    <testcase classname="tests/test_greeter.py" name="test_scale" time="0.071" file="tests/test_greeter.py" line="13">
      <failure message="assert 63 == 42" type="failed">def test_scale():
&gt;       assert greeter.scale(21) == 42
E       assert 63 == 42
E        +  where 63 = &lt;built-in function scale&gt;(21)
E        +    where &lt;built-in function scale&gt; = greeter.scale

tests/test_greeter.py:13: AssertionError</failure>
    </testcase>
    <testcase classname="tests/test_greeter.py" name="test_the_locked_commit_is_patched" time="0.001" file="tests/test_greeter.py" line="16" />
    <testcase classname="tests/test_greeter.py" name="test_parity[0]" time="0.002" file="tests/test_greeter.py" line="20" />
    <testcase classname="tests/test_greeter.py" name="test_parity[1]" time="0.003" file="tests/test_greeter.py" line="20" />
    <testcase classname="tests/test_greeter.py" name="test_skipped" time="0.001" file="tests/test_greeter.py" line="25">
      <skipped message="shows a skipped test" type="skipped" />
    </testcase>
  </testsuite>
</testsuites>
