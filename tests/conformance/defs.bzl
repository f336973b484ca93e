"""Runs the conformance suite on one device."""

load("//tools/bazel:defs.bzl", "mc_cc_test")

def conformance_test(name, spec, env = {}, data = [], args = [], tags = []):
    """A test that runs `megcore-conformance SPEC`.

    The test is the suite itself, linked again from the same objects, so that sanitizers and
    --run_under apply to it as they do to any C++ test.

    Args:
      name: The test's name.
      spec: The device, such as "sim,seed=3".
      env: Environment variables. A file in `data` is at "package/file".
      data: Plugins and runtimes that the device needs.
      args: Flags for the suite. "--quick" leaves out the tests that touch gigabytes.
      tags: The test's tags.
    """
    mc_cc_test(
        name = name,
        args = args + ["'%s'" % spec],
        data = data,
        env = env,
        own_main = True,
        # Counting a full run twice keeps too many of them from sharing the machine's memory.
        tags = tags + ([] if "--quick" in args else ["cpu:2"]),
        deps = [Label("//tests/conformance:suite")],
    )
