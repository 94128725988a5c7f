#include <weir/weir.h>

// Defined by the interposer, if it is loaded.
extern "C" [[gnu::weak]] WEIR_API void weir_intercept_set_context(const char* tag);

void weir_set_context(const char* tag) {
  if (weir_intercept_set_context != nullptr) weir_intercept_set_context(tag);
}
