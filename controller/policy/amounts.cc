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

using controller::AmountsOption;
using controller::WrittenAmounts;

Result<AmountsOption> Codec<AmountsOption>::read(const Value& value, Warnings& warnings) {
  AmountsOption amounts_option{.amounts = {}, .calibrates = value.text == "calibrate", .where = value.where};
  if (value.is_map()) {
    amounts_option.amounts = WEIR_TRY(Codec<WrittenAmounts>::read(value, warnings));
  } else if (!amounts_option.calibrates) {
    amounts_option.amounts.rate = WEIR_TRY(Codec<ByteRate>::read(value, warnings));
  }
  return amounts_option;
}

Value Codec<AmountsOption>::write(const AmountsOption& option) {
  if (option.calibrates) return "calibrate";
  Value map = Codec<WrittenAmounts>::write(option.amounts);
  return map.items.empty() ? Value{} : map;
}

OptionInfo Codec<AmountsOption>::describe() { return {.type = "rate, or map of rates"}; }

}  // namespace weir
