"""Running GoogleTest programs on Oclgrind."""

load("@rules_shell//shell:sh_test.bzl", "sh_test")

def oclgrind_test(name, program, left_out, args = [], chosen = "*", env = {}):
    """Runs all of a program's tests on Oclgrind but those named, so that new ones run too.

    Args:
      name: The test's name.
      program: The label of the GoogleTest program.
      left_out: Patterns of test names.
      args: The program's other arguments.
      chosen: A pattern that narrows the run further.
      env: Oclgrind's settings.
    """
    sh_test(
        name = name,
        size = "small",
        srcs = ["on_oclgrind.sh"],
        args = ["$(rootpath %s)" % program, "--gtest_filter=%s-%s" % (chosen, ":".join(left_out))] + args,
        data = [program, "//devices/opencl:libmegcore_opencl.so"],
        env = dict(env, MEGCORE_PLUGINS = "devices/opencl/libmegcore_opencl.so"),
        tags = ["native-only"],
        # conda-forge does not have it. Bazel then reports these tests as skipped.
        target_compatible_with = ["@megcore_oclgrind//:present"],
    )
