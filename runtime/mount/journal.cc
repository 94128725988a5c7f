#include "runtime/mount/journal.hpp"

#include <charconv>

#include "base/fields.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/numbers.hpp"
#include "base/yaml.hpp"

namespace weir {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t journal_version = 1;
constexpr const char* runtime_file = "runtime.journal";
constexpr std::string_view suffix = ".journal";

std::string stem_of(StackId id) { return fs::path{SegmentName{id, SegmentName::Part::state}.text()}.stem(); }

/// Reads a journal's fields, and remembers whether any was missing or malformed.
class Reader {
 public:
  const Value& at(const Value& map, std::string_view key) {
    is_sound = is_sound && map.find(key) != nullptr;
    return field_of(map, key);
  }

  template <class Number>
  Number number(const Value& value) {
    Number result = 0;
    const char* last = value.text.data() + value.text.size();
    const auto [end, error] = std::from_chars(value.text.data(), last, result);
    is_sound = is_sound && error == std::errc{} && end == last;
    return result;
  }

  bool is_sound = true;
};

Value record_of(const Settings& settings) {
  Value record = Value::map({{"version", settings.version}, {"term", settings.highest_term}});
  record.add("document", settings.document);
  Value& expiries = record.add("leases", Value::map());
  for (const auto& [rule, ends] : settings.rule_expiries) expiries.add(rule, ends.time_since_epoch().count());
  Value& sizes = record.add("queue_sizes", Value::map());
  for (const auto& [channel, size] : settings.queue_sizes) sizes.add(channel, size);
  record.add("overlay_channels", Value::list({settings.overlay_channels.begin(), settings.overlay_channels.end()}));
  Value& overrides = record.add("overrides", Value::list());
  for (const auto& [module, path, rate, until] : settings.overrides) {
    overrides.items.push_back(Value::map(
        {{"module", module}, {"path", Value::list({path.begin(), path.end()})}, {"rate", rate}, {"until", until}}));
  }
  return record;
}

Settings settings_in(const Value& record, Reader& read) {
  Settings settings{.version = read.number<uint64_t>(read.at(record, "version")),
                    .highest_term = read.number<uint64_t>(read.at(record, "term")),
                    .document = read.at(record, "document").text};
  const Result<Value> document = parse_json(settings.document);
  read.is_sound = read.is_sound && document && read.at(*document, "modules").is_list();
  for (const Value& expiry : read.at(record, "leases").items) {
    settings.rule_expiries[expiry.key] = Instant{Duration{read.number<int64_t>(expiry)}};
  }
  for (const Value& size : read.at(record, "queue_sizes").items) {
    settings.queue_sizes[size.key] = read.number<uint64_t>(size);
  }
  // The journal of an earlier release has none.
  for (const Value& channel : items_at(record, "overlay_channels")) settings.overlay_channels.push_back(channel.text);
  for (const Value& each : read.at(record, "overrides").items) {
    OptionPath path;
    for (const Value& key : read.at(each, "path").items) path.push_back(key.text);
    read.is_sound = read.is_sound && !path.empty();
    settings.overrides.push_back({read.at(each, "module").text, path, read.at(each, "rate").text,
                                  read.number<std::time_t>(read.at(each, "until"))});
  }
  return settings;
}

Result<Journal::Entry> entry_in(const Value& record) {
  Reader read;
  std::ignore = read.number<uint64_t>(read.at(record, "id"));
  Journal::Entry entry{.layer = read.number<uint32_t>(read.at(record, "layer")),
                       .settings = settings_in(read.at(record, "settings"), read)};
  for (const Value& channel : read.at(record, "channels").items) {
    const auto number = read.number<uint32_t>(channel);
    read.is_sound = read.is_sound && number < max_named_channels;
    entry.state.channels.emplace(channel.key, ChannelId{number});
  }
  entry.state.placement = WEIR_TRY(Placement::from_record(read.at(record, "placement")));
  if (!read.is_sound) return fail("it is damaged");
  return entry;
}

}  // namespace

Journal::Journal(fs::path directory)
    : directory_{std::move(directory)}, boot_{read_whole("/proc/sys/kernel/random/boot_id").value_or("")} {}

Result<> Journal::write_file(const std::string& name, Value record) const {
  record.add("journal_version", journal_version);
  record.add("layout_version", layout_version);
  record.add("boot", boot_);
  return replace_whole(directory_ / name, to_json(record));
}

Result<Value> Journal::read_file(const fs::path& path) const {
  const std::string text = WEIR_TRY(read_whole(path, FileOwner::this_user));
  Result<Value> record = parse_json(text);
  if (!record) return fail("it is damaged");
  if (text_at(*record, "boot") != boot_) return Value{};
  if (text_at(*record, "journal_version") != std::to_string(journal_version) ||
      text_at(*record, "layout_version") != std::to_string(layout_version)) {
    return fail("another version of Weir wrote it");
  }
  return record;
}

Result<> Journal::write(const LiveStack& stack) const {
  Value record = Value::map({{"id", uint64_t(stack.id())}, {"layer", stack.layer()}});
  record.add("settings", record_of(stack.settings()));
  record.add("placement", stack.mounted().placement().record());
  Value& channels = record.add("channels", Value::map());
  channels.items.reserve(stack.plan().channels.size());
  for (const auto& [name, channel] : stack.plan().channels) channels.add(name, uint32_t(channel));
  return write_file(stem_of(stack.id()).append(suffix), std::move(record));
}

void Journal::remove(StackId id) const { ::unlink((directory_ / stem_of(id).append(suffix)).c_str()); }

std::map<StackId, Result<Journal::Entry>> Journal::read_stacks() const {
  std::map<StackId, Result<Entry>> entries;
  for (const std::string& name : names_in(directory_)) {
    if (!name.starts_with(SegmentName::prefix) || !name.ends_with(suffix)) continue;
    const Result<Value> record = read_file(directory_ / name);
    if (record && record->is_null()) continue;
    const uint64_t id = number_in(name.substr(SegmentName::prefix.size()), 16);
    entries.emplace(StackId{id}, in_file(name, record.and_then(entry_in)));
  }
  return entries;
}

Result<> Journal::write_runtime(Value record) const { return write_file(runtime_file, std::move(record)); }
Value Journal::read_runtime() const { return read_file(directory_ / runtime_file).value_or(Value{}); }
void Journal::remove_runtime() const { ::unlink((directory_ / runtime_file).c_str()); }

void Journal::remove_files_of(StackId id) const { remove_files_with_prefix(directory_ / (stem_of(id) + '.')); }

void Journal::remove_all_but(const std::vector<StackId>& kept) const {
  const size_t stem_size = stem_of(StackId{}).size();
  for (const std::string& name : names_in(directory_)) {
    if (!name.starts_with(SegmentName::prefix) || name.size() < stem_size) continue;
    const std::string_view rest = std::string_view{name}.substr(stem_size);
    const auto is_part = [&](std::string_view part) { return rest.starts_with(part); };
    if (std::ranges::none_of(std::array<std::string_view, 4>{".state", ".shape", ".table", suffix}, is_part)) continue;
    const bool is_kept = std::ranges::any_of(kept, [&](StackId id) { return name.starts_with(stem_of(id)); });
    if (!is_kept || name.ends_with(".new")) ::unlink((directory_ / name).c_str());
  }
}

}  // namespace weir
