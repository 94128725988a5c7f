#include "match.hpp"

#include <fmt/core.h>

#include <weir/quantity.hpp>
#include <weir/text.hpp>

namespace weir {
namespace {

constexpr Bytes no_bound{UINT64_MAX};

/// Other names that people know these calls by.
constexpr std::array<std::pair<std::string_view, std::string_view>, 10> aliases{{{"fsync", "sync"},
                                                                                 {"fdatasync", "sync"},
                                                                                 {"lstat", "stat"},
                                                                                 {"fstat", "stat"},
                                                                                 {"statx", "stat"},
                                                                                 {"openat", "open"},
                                                                                 {"opendir", "open"},
                                                                                 {"unlinkat", "unlink"},
                                                                                 {"getdents", "readdir"},
                                                                                 {"ftruncate", "truncate"}}};

Result<SizeRange> parse_size_range(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
  const auto bound = [](std::string_view rest) {
    return parse_bytes(rest.substr(std::min(rest.size(), rest.find_first_not_of(' '))));
  };
  if (text.starts_with(">=")) return SizeRange{WEIR_TRY(bound(text.substr(2))), no_bound};
  if (text.starts_with("<=")) return SizeRange{0_B, WEIR_TRY(bound(text.substr(2)))};
  if (text.starts_with(">")) return SizeRange{WEIR_TRY(bound(text.substr(1))) + 1_B, no_bound};
  if (text.starts_with("<")) {
    const Bytes above = WEIR_TRY(bound(text.substr(1)));
    return above == 0_B ? SizeRange{1_B, 0_B} : SizeRange{0_B, above - 1_B};
  }
  if (const size_t dots = text.find(".."); dots != std::string_view::npos) {
    return SizeRange{WEIR_TRY(bound(text.substr(0, dots))), WEIR_TRY(bound(text.substr(dots + 2)))};
  }
  const Bytes exact = WEIR_TRY(bound(text.substr(std::min(text.size(), text.find_first_not_of('=')))));
  return SizeRange{exact, exact};
}

}  // namespace

Result<labmods::OpName> Codec<labmods::OpName>::read(const Value& value, Warnings& warnings) {
  std::string name = WEIR_TRY(Codec<std::string>::read(value, warnings));
  for (const auto& [alias, meant] : aliases) {
    if (name == alias) name = meant;
  }
  uint32_t bits = 0;
  for (size_t op = 0; op < op_names.size(); ++op) {
    if (name == op_names.at(op) || (name == "meta" && is_metadata(static_cast<Op>(op)))) bits |= 1U << op;
  }
  if (bits == 0)
    return bad_input(value.where,
                     fmt::format("unknown op {}{}", in_quotes(name), suggestion(name, describe().choices)));
  return labmods::OpName{name, bits};
}

OptionInfo Codec<labmods::OpName>::describe() {
  OptionInfo info{.type = "op", .choices = {op_names.begin(), op_names.end()}};
  info.choices.emplace_back("meta");
  return info;
}

Result<SizeRange> Codec<SizeRange>::read(const Value& value, Warnings& warnings) {
  const auto range = parse_size_range(WEIR_TRY(Codec<std::string>::read(value, warnings)));
  if (!range) return bad_input(value.where, range.error().message);
  if (range->least > range->most) return bad_input(value.where, fmt::format("no size is in {}", in_quotes(value.text)));
  return range;
}

Value Codec<SizeRange>::write(const SizeRange& option) {
  if (option.least == option.most) return to_text(option.least);
  if (option.most == no_bound) return ">=" + to_text(option.least);
  if (option.least == 0_B) return "<=" + to_text(option.most);
  return to_text(option.least) + ".." + to_text(option.most);
}

}  // namespace weir
