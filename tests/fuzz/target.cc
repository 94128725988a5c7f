#include "tests/fuzz/target.hpp"

#include <cstdint>

namespace weir::test {
namespace {

void (*chosen)(std::string_view input) = nullptr;

}  // namespace

Target::Target(const char* name, void (*run)(std::string_view input)) {
  if (const char* wanted = std::getenv("WEIR_FUZZ"); wanted != nullptr && std::string_view{wanted} == name)
    chosen = run;
}

}  // namespace weir::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weir::test::require(weir::test::chosen != nullptr, "WEIR_FUZZ names a parser");
  weir::test::chosen({reinterpret_cast<const char*>(data), size});
  return 0;
}
