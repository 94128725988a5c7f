// Options are declared once; reading, validation, the normal form and the help all come from that declaration:
//
//   struct Options {
//     Duration time = 1ms;
//     static constexpr auto fields = std::tuple{field("time", &Options::time, "How long each request is held")};
//   };
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>
#include <weir/result.hpp>
#include <weir/units.hpp>
#include <weir/value.hpp>

namespace weir {

/// What help and schemas say of an option, and of the options within it.
struct OptionInfo {
  enum class Form : uint8_t { scalar, record, list, map };

  std::string type{};  ///< For people: "rate", "duration", "list of text".
  Form form = Form::scalar;
  std::vector<OptionInfo> within{};  ///< A record's fields; the one element type of a list or map.
  std::vector<std::string> choices{};
  std::string name{};
  std::string help{};
  Value fallback{};
  bool required = false;
};

/// Collects warnings about input that is valid.
using Warnings = std::vector<Error>;

/// To give options a type of your own, specialize Codec with the three functions of ScalarCodec. `write` returns the
/// normal form, which `read` must accept. A record omits a field whose `write` returns null.
template <class T>
struct Codec;

template <class T>
struct ScalarCodec {
  static Result<T> read(const Value& value, Warnings& warnings);
  static Value write(const T& option);
  static OptionInfo describe();
};

// clang-format off
template <> struct Codec<bool> : ScalarCodec<bool> {};
template <> struct Codec<uint32_t> : ScalarCodec<uint32_t> {};
template <> struct Codec<uint64_t> : ScalarCodec<uint64_t> {};
template <> struct Codec<double> : ScalarCodec<double> {};
template <> struct Codec<std::string> : ScalarCodec<std::string> {};
template <> struct Codec<Bytes> : ScalarCodec<Bytes> {};
template <> struct Codec<ByteRate> : ScalarCodec<ByteRate> {};
template <> struct Codec<CallRate> : ScalarCodec<CallRate> {};
template <> struct Codec<Duration> : ScalarCodec<Duration> {};
// clang-format on

template <class Record, class Member>
struct Field {
  using Type = Member;
  const char* name;
  Member Record::*member;
  const char* help;
  bool required;
};

template <class Record, class Member>
constexpr Field<Record, Member> field(const char* name, Member Record::*member, const char* help) {
  return {name, member, help, false};
}

template <class Record, class Member>
constexpr Field<Record, Member> required_field(const char* name, Member Record::*member, const char* help) {
  return {name, member, help, true};
}

/// An option that remembers where it was written, for errors that are found after reading.
template <class T>
struct Located {
  T value{};
  Position where{};
};

/// A map of options whose keys the user chooses. `where` is the position of the key.
template <class T>
using Named = std::map<std::string, Located<T>>;

namespace detail {
Failure expected(const Value& value, std::string_view what);
Failure unknown_key(const Value& entry, const OptionInfo& record);
Failure missing_key(const Value& record, std::string_view name);
Result<size_t> read_choice(const Value& value, std::span<const char* const> names);
}  // namespace detail

/// An enum can be an option if its namespace has an `option_names(Enum)` that returns its names in order.
template <class Enum>
requires std::is_enum_v<Enum>
struct Codec<Enum> {
  static constexpr auto names = option_names(Enum{});

  static Result<Enum> read(const Value& value, Warnings& /*warnings*/) {
    return static_cast<Enum>(WEIR_TRY(detail::read_choice(value, names)));
  }
  static Value write(Enum option) { return names.at(static_cast<size_t>(option)); }
  static OptionInfo describe() { return {.type = "choice", .choices = {names.begin(), names.end()}}; }
};

template <class T>
struct Codec<Located<T>> : Codec<T> {
  static Result<Located<T>> read(const Value& value, Warnings& warnings) {
    return Located<T>{WEIR_TRY(Codec<T>::read(value, warnings)), value.where};
  }
  static Value write(const Located<T>& option) { return Codec<T>::write(option.value); }
};

template <class T>
struct Codec<std::optional<T>> : Codec<T> {
  static Result<std::optional<T>> read(const Value& value, Warnings& warnings) {
    return std::optional<T>{WEIR_TRY(Codec<T>::read(value, warnings))};
  }
  static Value write(const std::optional<T>& option) { return option ? Codec<T>::write(*option) : Value{}; }
};

/// A list of one item may be written without brackets: `op: read` means `op: [read]`.
template <class T>
struct Codec<std::vector<T>> {
  static Result<std::vector<T>> read(const Value& value, Warnings& warnings) {
    const auto items = value.is_list() ? std::span{value.items} : std::span{&value, 1};
    std::vector<T> option;
    option.reserve(items.size());
    for (const Value& item : items) option.push_back(WEIR_TRY(Codec<T>::read(item, warnings)));
    return option;
  }
  static Value write(const std::vector<T>& option) {
    Value list = option.empty() ? Value{} : Value::list();
    for (const T& item : option) list.items.push_back(Codec<T>::write(item));
    return list;
  }
  static OptionInfo describe() {
    OptionInfo item = Codec<T>::describe();
    return {.type = "list of " + item.type, .form = OptionInfo::Form::list, .within = {item}};
  }
};

template <class T>
struct Codec<Named<T>> {
  static Result<Named<T>> read(const Value& value, Warnings& warnings) {
    if (!value.is_map() && !value.is_null()) return detail::expected(value, "a map");
    Named<T> option;
    for (const Value& entry : value.items) {
      option[entry.key] = {WEIR_TRY(Codec<T>::read(entry, warnings)), entry.key_where};
    }
    return option;
  }
  static Value write(const Named<T>& option) {
    Value map;
    for (const auto& [name, entry] : option) map.add(name, Codec<T>::write(entry.value));
    return map;
  }
  static OptionInfo describe() {
    return {.type = "map by name", .form = OptionInfo::Form::map, .within = {Codec<T>::describe()}};
  }
};

/// Keeps a subtree unparsed, for code that knows its type to read later.
template <>
struct Codec<Value> {
  static Result<Value> read(const Value& value, Warnings& /*warnings*/) { return value; }
  static Value write(const Value& option) { return option; }
  static OptionInfo describe() { return {.type = "any"}; }
};

template <class Record>
requires requires { Record::fields; }
struct Codec<Record> {
  static Result<Record> read(const Value& value, Warnings& warnings) {
    if (!value.is_map() && !value.is_null()) return detail::expected(value, "a map");
    Record record{};
    Result<> status;
    for (const Value& entry : value.items) {
      bool known = false;
      each_field([&]<class F>(const F& field) {
        if (known || entry.key != field.name) return;
        known = true;
        status = Codec<typename F::Type>::read(entry, warnings).map([&](auto&& option) {
          record.*field.member = std::forward<decltype(option)>(option);
        });
      });
      if (!known) return detail::unknown_key(entry, describe());
      WEIR_TRY(status);
    }
    each_field([&](const auto& field) {
      if (status && field.required && !value.find(field.name)) status = detail::missing_key(value, field.name);
    });
    WEIR_TRY(status);
    return record;
  }

  static Value write(const Record& record) {
    Value map = Value::map();
    each_field([&]<class F>(const F& field) {
      Value entry = Codec<typename F::Type>::write(record.*field.member);
      if (!entry.is_null()) map.add(field.name, std::move(entry));
    });
    return map;
  }

  static OptionInfo describe() {
    OptionInfo info{.type = "map", .form = OptionInfo::Form::record};
    const Record defaults{};
    each_field([&]<class F>(const F& field) {
      OptionInfo& member = info.within.emplace_back(Codec<typename F::Type>::describe());
      member.name = field.name;
      member.help = field.help;
      member.required = field.required;
      if (!field.required) member.fallback = Codec<typename F::Type>::write(defaults.*field.member);
    });
    return info;
  }

 private:
  template <class Visit>
  static void each_field(Visit visit) {
    std::apply([&](const auto&... field) { (visit(field), ...); }, Record::fields);
  }
};

/// The options of a module that has none.
struct NoOptions {
  static constexpr std::tuple<> fields{};
};

}  // namespace weir
