#include "controller/policy/amounts.hpp"

#include <weir/quantity.hpp>

namespace weir {
namespace controller {

std::string to_text(Meter meter, double amount) {
  return counts_calls(meter) ? weir::to_text(CallRate{amount}) : weir::to_text(ByteRate{amount});
}

Amounts WrittenAmounts::values_or(double otherwise) const {
  const auto value = [&](const auto& written) { return written ? written->per_second : otherwise; };
  return {value(rate), value(read), value(write), value(iops), value(meta)};
}

}  // namespace controller

using controller::Figures;
using controller::WrittenAmounts;

Result<Figures> Codec<Figures>::read(const Value& value, Warnings& warnings) {
  Figures figures{.amounts = {}, .calibrates = value.text == "calibrate", .where = value.where};
  if (value.is_map()) {
    figures.amounts = WEIR_TRY(Codec<WrittenAmounts>::read(value, warnings));
  } else if (!figures.calibrates) {
    figures.amounts.rate = WEIR_TRY(Codec<ByteRate>::read(value, warnings));
  }
  return figures;
}

Value Codec<Figures>::write(const Figures& option) {
  if (option.calibrates) return "calibrate";
  Value map = Codec<WrittenAmounts>::write(option.amounts);
  return map.items.empty() ? Value{} : map;
}

OptionInfo Codec<Figures>::describe() { return {.type = "rate, or map of rates"}; }

}  // namespace weir
