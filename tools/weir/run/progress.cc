#include "tools/weir/run/progress.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/rpc_client.hpp"
#include "tools/weir/live/rates.hpp"

namespace weir::cli {
namespace {

double byte_rate(const Value& stack) {
  return number_at(stack, "read_bytes_per_second") + number_at(stack, "write_bytes_per_second");
}

}  // namespace

Progress::Progress(std::filesystem::path runtime_directory)
    : directory_{std::move(runtime_directory)}, first_{look()}, last_{first_} {}

/// Connects anew each time, so that the command inherits no connection and a restarted daemon is found.
Value Progress::look() {
  Result<control::Client> client = control::Client::connect(directory_, 200ms);
  return client ? client->call("activity", Value::map({{"sample", false}})).value_or(Value{}) : Value{};
}

void Progress::show(bool is_last) {
  const Value now = look();
  const Value whole = rates_between(first_, now);
  const std::vector<Value>& stacks = items_at(whole, "stacks");
  if (stacks.empty()) return;
  // Limits add up, so several stacks may count the same byte. The busiest stack's figures are shown.
  const auto busiest = std::ranges::max_element(stacks, {}, byte_rate);
  const Value recent = is_last ? whole : rates_between(std::exchange(last_, now), now);
  const Value& rates = items_at(recent, "stacks").at(static_cast<size_t>(busiest - stacks.begin()));
  const double seconds = number_at(whole, "seconds");

  std::string text =
      fmt::format("{} read, {} written, {}{}", rounded_bytes(number_at(*busiest, "read_bytes_per_second") * seconds),
                  rounded_bytes(number_at(*busiest, "write_bytes_per_second") * seconds), rate_text(byte_rate(rates)),
                  is_last ? " on average" : "");
  if (const auto limit = nearest_limit(field_of(rates, "limits"), rates))
    text += fmt::format(" (limit: {})", limit->first);
  const auto elapsed = static_cast<long>(seconds);
  const bool is_terminal = ::isatty(STDERR_FILENO) != 0;
  std::fprintf(stderr, "%sweir: %ld:%02ld:%02ld %s%s%s", is_terminal ? "\r" : "", elapsed / 3600, elapsed / 60 % 60,
               elapsed % 60, text.c_str(), is_terminal ? "\033[K" : "", is_terminal && !is_last ? "" : "\n");
}

}  // namespace weir::cli
