// XRay's flight recorder and profiling mode have to be started by the program. This does so if
// XRAY_MODE names one, and is otherwise idle.
#include <cstdlib>
#include <xray/xray_interface.h>
#include <xray/xray_log_interface.h>

[[clang::xray_never_instrument, gnu::constructor]] static void start() {
  const char *mode = std::getenv("XRAY_MODE");
  if (!mode)
    return;
  if (__xray_log_select_mode(mode) != XRAY_REGISTRATION_OK ||
      __xray_log_init_mode(mode, "") != XRAY_LOG_INITIALIZED || __xray_patch() != SUCCESS)
    std::abort();
}
