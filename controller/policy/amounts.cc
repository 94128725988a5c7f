#include "controller/policy/amounts.hpp"

#include <fmt/core.h>

#include <weir/quantity.hpp>

namespace weir {
namespace controller {

std::string to_text(Meter meter, double amount) {
  return counts_calls(meter) ? weir::to_text(CallRate{amount}) : weir::to_text(ByteRate{amount});
}

std::string rounded_seconds(double seconds) {
  if (seconds < 0.9995e-3) return fmt::format("{:.3g}us", seconds * 1e6);
  return seconds < 0.9995 ? fmt::format("{:.3g}ms", seconds * 1e3) : fmt::format("{:.1f}s", seconds);
}

Amounts WrittenAmounts::values_or(double otherwise) const {
  const auto value = [&](const auto& written) { return written ? written->per_second : otherwise; };
  return {value(rate), value(read), value(write), value(iops), value(meta)};
}

}  // namespace controller

using controller::AmountsOption;
using controller::WrittenAmounts;

Result<AmountsOption> Codec<AmountsOption>::read(const Value& value, Warnings& warnings) {
  AmountsOption amounts_option{
      .amounts = {}, .calibrates = value.text == "calibrate", .is_auto = value.text == "auto", .where = value.where};
  if (value.is_map()) {
    amounts_option.amounts = WEIR_TRY(Codec<WrittenAmounts>::read(value, warnings));
  } else if (!amounts_option.calibrates && !amounts_option.is_auto) {
    amounts_option.amounts.rate = WEIR_TRY(Codec<ByteRate>::read(value, warnings));
  }
  return amounts_option;
}

Value Codec<AmountsOption>::write(const AmountsOption& option) {
  if (option.calibrates) return "calibrate";
  if (option.is_auto) return "auto";
  Value map = Codec<WrittenAmounts>::write(option.amounts);
  return map.items.empty() ? Value{} : map;
}

OptionInfo Codec<AmountsOption>::describe() { return {.type = "rate, or map of rates"}; }

}  // namespace weir
