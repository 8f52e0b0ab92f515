"""The `native` recorder: opscope's own C++ observer, and the build that compiles it."""
