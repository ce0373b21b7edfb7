<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="1" failures="0" errors="0" skipped="0" time="1.176">
  <testsuite name="smoke-cpu" tests="1" failures="0" errors="0" skipped="0" time="1.176">
    <testcase classname="smoke-cpu" name="six" time="1.176" />
  </testsuite>
</testsuites>
