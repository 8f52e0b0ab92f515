// The one header to include: scoped labels and the plug-in interface.
#pragma once

#include <opscope/plugin.h>

// A plug-in may be built with no torch in sight.
#if defined(__cplusplus) && __has_include(<ATen/record_function.h>)
#include <opscope/label.h>
#endif
