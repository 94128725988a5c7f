#include "runtime/plan/timetable.hpp"

#include <charconv>
#include <weir/quantity.hpp>

#include "base/messages.hpp"

namespace weir {
namespace {

constexpr long day = 24L * 3600;
constexpr long week = 7 * day;
constexpr std::array<std::string_view, 7> day_names{"monday", "tuesday",  "wednesday", "thursday",
                                                    "friday", "saturday", "sunday"};

std::tm local(std::time_t time) {
  std::tm parts{};
  ::localtime_r(&time, &parts);
  return parts;
}

long second_of_week(const std::tm& parts) {
  return (parts.tm_wday + 6) % 7 * day + parts.tm_hour * 3600L + parts.tm_min * 60L + std::min(parts.tm_sec, 59);
}

/// Takes what comes before `separator`, or all, off the front of `text`, and returns it without its spaces.
std::string_view take_until(std::string_view& text, char separator) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \n")));
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), part.size() + 1));
  return part.substr(0, part.find_last_not_of(" \n") + 1);
}

Result<size_t> parse_day(std::string_view text) {
  std::string word{text};
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (size_t index = 0; index < day_names.size(); ++index) {
    if (word.size() >= 3 && day_names.at(index).starts_with(word)) return index;
  }
  return bad_input({}, "{} is neither a day such as mon nor a time such as 08:00", in_quotes(text));
}

Result<long> parse_time(std::string_view text) {
  std::string_view rest = text;
  long seconds = 0;
  bool is_valid = Timetable::looks_like(text) && !text.ends_with(':');
  for (const auto& [unit, bound] : {std::pair{3600L, 24U}, std::pair{60L, 60U}, std::pair{1L, 60U}}) {
    if (rest.empty()) break;
    const std::string_view digits = take_until(rest, ':');
    unsigned number = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    is_valid = is_valid && error == std::errc{} && end == digits.end() && number < bound;
    seconds += unit * number;
  }
  if (!is_valid || !rest.empty()) return bad_input({}, "{} is not a time from 00:00 to 23:59:59", in_quotes(text));
  return seconds;
}

std::string time_text(long seconds) {
  const std::string text = fmt::format("{:02}:{:02}", seconds / 3600, seconds / 60 % 60);
  return seconds % 60 != 0 ? fmt::format("{}:{:02}", text, seconds % 60) : text;
}

struct Slot {
  size_t first_day = 0;
  size_t day_count = 7;
  long start = 0;
  std::string rate{};

  [[nodiscard]] std::string text() const {
    std::string days;
    if (day_count < 7) days = day_names.at(first_day).substr(0, 3);
    if (day_count < 7 && day_count > 1) days.append("-").append(day_names.at((first_day + day_count - 1) % 7), 0, 3);
    return fmt::format("{}{}{} {}", days, days.empty() ? "" : " ", time_text(start), rate);
  }
};

/// Returns a slot for each day, or range of days, that `text` lists.
Result<std::vector<Slot>> parse_slots(std::string_view text, Timetable::Unit unit) {
  std::vector<Slot> slots;
  for (bool has_more = !Timetable::looks_like(text.substr(0, text.find(' '))); has_more;) {
    const size_t end = text.find_first_of(" ,", text.find_first_not_of(" \n"));
    has_more = end != std::string_view::npos && text[end] == ',';
    std::string_view days = take_until(text, has_more ? ',' : ' ');
    const size_t first_day = WEIR_TRY(parse_day(take_until(days, '-')));
    const size_t last_day = days.empty() ? first_day : WEIR_TRY(parse_day(days));
    slots.push_back({first_day, (last_day + 7 - first_day) % 7 + 1});
  }
  if (slots.empty()) slots.emplace_back();
  if (text.empty()) return bad_input({}, R"(it has no time; a slot reads "mon,wed 08:00 10MiB/s")");
  const long start = WEIR_TRY(parse_time(take_until(text, ' ')));
  const std::string_view rate = take_until(text, ',');
  if (rate.empty()) return bad_input({}, R"(it has no rate; a timetable reads "08:00 10MiB/s, 18:00 unlimited")");
  const std::string normal_rate = unit == Timetable::Unit::bytes ? to_text(WEIR_TRY(parse_byte_rate(rate)))
                                                                 : to_text(WEIR_TRY(parse_call_rate(rate)));
  for (Slot& slot : slots) std::tie(slot.start, slot.rate) = std::tie(start, normal_rate);
  return slots;
}

/// A comma ends a slot only after the slot's time. An earlier comma is part of its list of days.
std::string_view take_slot(std::string_view& text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \n,")));
  const std::string_view slot = text.substr(0, text.find(',', text.find(':')));
  text.remove_prefix(slot.size());
  return slot.substr(0, slot.find_last_not_of(" \n") + 1);
}

Result<> resolve_within(Value& value, const OptionInfo& info, std::time_t time, OptionPath& path,
                        std::vector<TimedOption>& found) {
  if (value.is_scalar() && Timetable::looks_like(value.text) && (info.type == "rate" || info.type == "call rate")) {
    auto timetable =
        Timetable::parse(value.text, info.type == "rate" ? Timetable::Unit::bytes : Timetable::Unit::calls);
    if (!timetable) return bad_input(value.where, "{}: {}", printable(value.key), timetable.error().message);
    value.text = timetable->rate_at(time);
    found.push_back({path, std::move(*timetable)});
  }
  if (!value.is_map() || info.form == OptionInfo::Form::list) return {};
  for (Value& entry : value.items) {
    const auto within = info.form == OptionInfo::Form::map
                            ? info.within.begin()
                            : std::ranges::find(info.within, entry.key, &OptionInfo::name);
    if (within == info.within.end()) continue;
    path.push_back(entry.key);
    WEIR_TRY(resolve_within(entry, *within, time, path, found));
    path.pop_back();
  }
  return {};
}

}  // namespace

std::time_t wall_time() { return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()); }

Result<Timetable> Timetable::parse(std::string_view text, Unit unit) {
  std::vector<Slot> slots;
  while (!text.empty()) {
    const std::string_view written = take_slot(text);
    if (written.empty()) continue;
    const Result<std::vector<Slot>> more = parse_slots(written, unit);
    if (!more) return bad_input({}, "in the slot {}: {}", in_quotes(written), more.error().message);
    slots.insert(slots.end(), more->begin(), more->end());
  }
  if (slots.empty()) return bad_input({}, "a timetable needs a slot");
  // Of two slots that begin together, the one for fewer days wins.
  std::ranges::sort(slots, {}, [](const Slot& slot) {
    return std::tuple{7 - slot.day_count, slot.first_day, slot.start};
  });
  Timetable timetable;
  std::map<long, size_t> day_counts;
  for (const Slot& slot : slots) {
    for (size_t index = 0; index < slot.day_count; ++index) {
      const long start = static_cast<long>((slot.first_day + index) % 7) * day + slot.start;
      if (std::exchange(day_counts[start], slot.day_count) == slot.day_count) {
        return bad_input({}, "two slots begin at {} on the same day", time_text(slot.start));
      }
      timetable.slots_[start] = slot.rate;
    }
    timetable.text_ += (timetable.text_.empty() ? "" : ", ") + slot.text();
  }
  ::tzset();
  return timetable;
}

Timetable::Slots::const_iterator Timetable::slot_at(std::time_t time) const {
  const auto later = slots_.upper_bound(second_of_week(local(time)));
  return std::prev(later == slots_.begin() ? slots_.end() : later);
}

const std::string& Timetable::rate_at(std::time_t time) const { return slot_at(time)->second; }

std::time_t Timetable::next_slot(std::time_t time) const {
  const std::tm now = local(time);
  const auto later = slots_.upper_bound(second_of_week(now));
  std::time_t next = time + (later == slots_.end() ? slots_.begin()->first + week : later->first) - second_of_week(now);
  if (local(next).tm_gmtoff == now.tm_gmtoff) return next;
  // The offset from UTC changes before the next slot. Find when, and go on from there.
  for (std::time_t before = time; next - before > 1;) {
    const std::time_t middle = before + (next - before) / 2;
    (local(middle).tm_gmtoff == now.tm_gmtoff ? before : next) = middle;
  }
  return slot_at(next) != slot_at(time) ? next : next_slot(next);
}

Result<std::vector<TimedOption>> resolve_timetables(Value& options, const OptionInfo& info, std::time_t time) {
  OptionPath path;
  std::vector<TimedOption> found;
  WEIR_TRY(resolve_within(options, info, time, path, found));
  return found;
}

Value& option_at(Value& options, const OptionPath& path) {
  Value* option = &options;
  for (const std::string& key : path) {
    Value* entry = option->find(key);
    option = entry != nullptr ? entry : &option->add(key, {});
  }
  return *option;
}

}  // namespace weir
