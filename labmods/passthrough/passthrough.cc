#include <weir/module.hpp>

namespace weir::labmods {

struct Passthrough {
  static constexpr auto name = "passthrough";
  static constexpr auto help = "Ends a stack with the program's own call, on the real file";
  static constexpr auto takes = Kind::file;
  static constexpr auto role = Role::driver;
  static constexpr bool runs_inline = true;
  static constexpr bool repeatable = true;

  static Verdict submit(const Request& /*request*/, Context& /*context*/) { return grant(); }
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Passthrough)
