"""Linking for a relocatable tree."""

_LIBBELAY = "//libclient/core:libbelay.so.1"

def libbelay_binary(name, rpath, linkopts = [], libraries = [], **attributes):
    """A program or shared object that finds libbelay and `libraries` at `rpath`, relative to its installed self."""
    inputs = libraries + [_LIBBELAY]
    native.cc_binary(
        name = name,
        additional_linker_inputs = inputs,
        linkopts = ["$(location %s)" % library for library in inputs] + ["-Wl,-rpath,$$ORIGIN/" + rpath] + linkopts,
        **attributes
    )

def bundled_libraries(directory):
    """Options that have a program look first where the tarball keeps its libraries, for their dependencies too."""
    return ["-Wl,--disable-new-dtags,-rpath,$$ORIGIN/%s/bundled" % directory]
