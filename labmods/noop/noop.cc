#include <weir/module.hpp>

namespace weir::labmods {

struct Noop {
  static constexpr auto name = "noop";
  static constexpr auto help = "Forwards every request unchanged";
  static constexpr auto takes = Kind::any;
  static constexpr bool runs_inline = true;
  static constexpr bool repeatable = true;

  static Verdict submit(const Request& /*request*/, Context& /*context*/) { return forward(); }
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Noop)
