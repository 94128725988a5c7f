#include "tools/weir/profile/live_profile.hpp"

#include <weir/options.hpp>
#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "guest/attach/fixed_text.hpp"
#include "tools/weir/live/rates.hpp"
#include "tools/weir/report/figures.hpp"
#include "tools/weir/report/names.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

constexpr const char* temporary_id = "weir-top";
/// The stack keeps the memory afterwards, so this is less than a run has.
constexpr uint32_t temporary_files = 20'000;
constexpr size_t most_rows = 1000;
constexpr size_t longest_path_shown = 60;

/// A row that was folded in between has fallen, and then counts from zero.
reports::Counters growth_of(const reports::Counters& now, const reports::Counters& before) {
  using reports::Counters;
  if (now.seconds < before.seconds) return now;
  Counters growth{.seconds = now.seconds - before.seconds};
  for (const auto member : {&Counters::read_ops, &Counters::read_bytes, &Counters::write_ops, &Counters::write_bytes,
                            &Counters::sync_ops, &Counters::meta_ops, &Counters::failed_ops}) {
    growth.*member = now.*member - std::min(now.*member, before.*member);
  }
  return growth;
}

bool is_idle(const reports::Counters& growth) { return growth.seconds == 0 && reports::calls_in(growth) == 0; }

std::string profile_in(const Value& stack) {
  for (const Value& module : items_at(stack, "modules")) {
    if (text_at(module, "type") == "profile" && text_at(module, "id") != temporary_id) return text_at(module, "id");
  }
  return {};
}

std::string cause_of(const Error& error) {
  if (error.message.starts_with("unknown method")) return "its runtime is of an earlier version of Weir; restart that";
  return error.fault == Fault::denied ? "you may not change the stack; ask its owner to add one" : error.message;
}

}  // namespace

/// Each as its stack's id and its own.
Result<std::vector<std::pair<std::string, std::string>>> LiveProfile::find_modules(Target& target) {
  Value info =
      WEIR_TRY(target.client.call("stage_info", target.stack ? Value::map({{"stack", *target.stack}}) : Value{}));
  std::vector<Value> stacks = items_at(info, "stacks");
  std::erase_if(stacks, [](const Value& stack) { return !text_at(stack, "mount").starts_with("fs::"); });
  if (stacks.empty()) return fail("--by needs a stack of files, such as fs::/data, and there is none");
  // A call passes several of a run's stacks, and must count once. Those with a profile come first, and then the widest.
  std::ranges::stable_sort(stacks, {}, [](const Value& stack) {
    return std::pair{profile_in(stack).empty(), text_at(stack, "mount").size()};
  });
  std::vector<std::string_view> covered;
  std::vector<std::pair<std::string, std::string>> modules;
  stacks_with_ours_.clear();
  for (const Value& stack : stacks) {
    const std::string_view path = guest::tail_of(text_at(stack, "mount"), std::strlen("fs::"));
    if (target.is_run && std::ranges::any_of(covered, [&](std::string_view other) { return is_within(path, other); }))
      continue;
    covered.push_back(path);
    auto& [id, module] = modules.emplace_back(text_at(stack, "id"), profile_in(stack));
    if (!module.empty()) continue;
    module = temporary_id;
    const Result<Value> added = target.client.call(
        "set_temporary_module",
        Value::map({{"stack", id},
                    {"ttl", to_text(time_to_live_)},
                    {"module", Value::map({{"id", module}, {"type", "profile"}, {"files", temporary_files}})}}));
    if (!added) {
      return fail("{} has no `profile` module, and cannot be given one: {}", in_quotes(text_at(stack, "mount")),
                  cause_of(added.error()));
    }
    stacks_with_ours_.push_back(id);
  }
  return modules;
}

void LiveProfile::leave(Target& target) {
  for (const std::string& stack : stacks_with_ours_)
    std::ignore = target.client.call("set_temporary_module", Value::map({{"stack", stack}}));
}

void LiveProfile::add_nodes(const ProfileMemory& memory, Earlier& earlier, Rows& rows) const {
  const std::span nodes = memory.table().used_nodes();
  earlier.nodes.resize(nodes.size());
  std::map<uint32_t, reports::Counters> by_node;
  for (uint32_t number = 0; number < nodes.size(); ++number) {
    const profile::Node& node = nodes[number];
    const std::pair now{node.key.load(), read_counters(node.counters)};
    const auto [key, before] = std::exchange(earlier.nodes[number], now);
    const reports::Counters growth = key == now.first ? growth_of(now.second, before) : now.second;
    if (is_idle(growth) || (grouping_ == Grouping::file && !is_file(node))) continue;
    by_node[grouping_ == Grouping::directory && is_file(node) ? node.parent.load() : number] += growth;
  }
  for (const auto& [number, growth] : by_node) rows[{memory.path_of(number)}] += growth;
}

void LiveProfile::add_processes(const ProfileMemory& memory, Earlier& earlier, Rows& rows) const {
  Rows totals;
  for (const reports::Process& process : memory.processes()) {
    if (grouping_ != Grouping::process) {
      totals[{grouping_ == Grouping::user ? process.user : process.job}] += process;
    } else if (process.pid != 0) {
      totals[{std::to_string(process.pid), process.program, process.user, process.job}] += process;
    }
  }
  for (const auto& [labels, now] : totals) {
    if (const reports::Counters growth = growth_of(now, earlier.processes[labels]); !is_idle(growth))
      rows[labels] += growth;
  }
  earlier.processes = std::move(totals);
}

std::vector<const char*> LiveProfile::label_names() const {
  if (grouping_ == Grouping::process) return {"pid", "program", "user", "job"};
  return {grouping_ <= Grouping::directory ? "path" : option_names(grouping_).at(static_cast<size_t>(grouping_))};
}

Result<Value> LiveProfile::next_frame(Target& target) {
  Rows rows;
  const auto modules = WEIR_TRY(find_modules(target));
  for (const auto& [stack, module] : modules) {
    const ProfileMemory memory = WEIR_TRY(ProfileMemory::open(target.client, stack, module));
    grouping_ <= Grouping::directory ? add_nodes(memory, earlier_[stack], rows)
                                     : add_processes(memory, earlier_[stack], rows);
  }
  const Instant now = std::chrono::steady_clock::now();
  const double seconds = std::chrono::duration<double>{now - std::exchange(last_frame_, now)}.count();

  std::vector<const Rows::value_type*> busiest;
  for (const auto& row : rows) busiest.push_back(&row);
  std::ranges::stable_sort(busiest, std::greater{}, [](const auto* row) { return row->second.seconds; });
  busiest.resize(std::min(busiest.size(), most_rows));
  Value frame = Value::map({{"seconds", seconds}, {"by", Codec<Grouping>::write(grouping_)}});
  std::vector<Value>& list = frame.add("rows", Value::list()).items;
  for (const auto* row : busiest) {
    const auto& [labels, growth] = *row;
    Value& entry = list.emplace_back(Value::map());
    for (size_t column = 0; const char* name : label_names()) entry.add(name, labels[column++]);
    if (grouping_ == Grouping::process) entry.set("pid", std::stoul(labels.front()));
    entry.add("read_bytes_per_second", static_cast<double>(growth.read_bytes) / seconds);
    entry.add("write_bytes_per_second", static_cast<double>(growth.write_bytes) / seconds);
    entry.add("data_calls_per_second",
              (reports::transfers_in(growth) + static_cast<double>(growth.sync_ops)) / seconds);
    entry.add("meta_calls_per_second", static_cast<double>(growth.meta_ops) / seconds);
    entry.add("failed_calls_per_second", static_cast<double>(growth.failed_ops) / seconds);
    entry.add("in_calls", growth.seconds / seconds);
  }
  return frame;
}

std::string LiveProfile::draw(const Value& frame, size_t height) const {
  std::vector<std::string> titles;
  for (const char* name : label_names()) {
    std::string& title = titles.emplace_back(grouping_ <= Grouping::directory ? text_at(frame, "by") : name);
    std::ranges::transform(title, title.begin(), ::toupper);
  }
  Table table{titles.size()};
  titles.insert(titles.end(), {"TIME", "READ", "WRITTEN", "DATA/S", "META/S", "FAILED/S"});
  table.add(titles);
  const std::span rows{items_at(frame, "rows")};
  const size_t room = std::max<size_t>(height, 4) - 3;
  for (const Value& row : rows.first(std::min(room, rows.size()))) {
    std::vector<std::string> cells;
    for (const char* name : label_names()) {
      const std::string& label = text_at(row, name);
      const bool is_long = height != SIZE_MAX && reports::columns_of(label) > longest_path_shown;
      cells.push_back(label.empty() ? "-" : (is_long ? reports::shortened(label, longest_path_shown) : label));
    }
    cells.insert(cells.end(), {fmt::format("{:.1f}%", number_at(row, "in_calls") * 100),
                               rate_text(number_at(row, "read_bytes_per_second")),
                               rate_text(number_at(row, "write_bytes_per_second"))});
    for (const char* key : {"data_calls_per_second", "meta_calls_per_second", "failed_calls_per_second"}) {
      cells.push_back(fmt::format("{:.0f}", number_at(row, key)));
    }
    table.add(std::move(cells));
  }
  return table.text() + (rows.size() > room ? fmt::format("and {} more\n", rows.size() - room) : "");
}

}  // namespace weir::cli
