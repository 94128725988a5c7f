// A rule as it is written.
#pragma once

#include <weir/context.hpp>
#include <weir/options.hpp>

namespace weir::labmods {

/// One or more alternatives; none only where the key is left out.
template <class T>
struct AnyOf : std::vector<Located<T>> {};

/// `read`, `meta` or `unlink`.
struct OpName {
  std::string name;
  uint32_t bits = 0;  ///< One for each Op.
};

struct Match {
  AnyOf<OpName> op;
  AnyOf<std::string> path;
  AnyOf<SizeRange> size;
  AnyOf<std::string> user;
  AnyOf<std::string> group;
  AnyOf<uint32_t> pid;
  AnyOf<std::string> program;
  AnyOf<std::string> thread;
  AnyOf<std::string> job;
  AnyOf<std::string> account;
  AnyOf<std::string> context;

  static constexpr auto fields =
      std::tuple{field("op", &Match::op, "read, write, sync, meta, or one metadata call such as unlink"),
                 field("path", &Match::path, "A glob on the file's path, or on its name if it has no slash"),
                 field("size", &Match::size, "The size of a read or write: 4KiB, \">=1MiB\", 4KiB..64KiB"),
                 field("user", &Match::user, "The effective user: a name, a glob or a number"),
                 field("group", &Match::group, "Any group of the process: a name, a glob or a number"),
                 field("pid", &Match::pid, "The process's id"),
                 field("program", &Match::program, "A glob on the executable's base name"),
                 field("thread", &Match::thread, "A glob on the thread's name"),
                 field("job", &Match::job, "A glob on the job's name"),
                 field("account", &Match::account, "A glob on the account that the job is billed to"),
                 field("context", &Match::context, "A glob on the thread's context tag")};
};

struct WrittenRule {
  Match match;
  std::optional<Located<std::string>> channel;
  std::optional<Per> per;
  std::optional<Located<std::string>> next;

  static constexpr auto fields = std::tuple{
      field("match", &WrittenRule::match, "Keys combine with and, a list means or; left out, all requests match"),
      field("channel", &WrittenRule::channel, "The channel that a matching request joins"),
      field("per", &WrittenRule::per, "Makes a channel of its own for each value that turns up"),
      field("next", &WrittenRule::next, "The id of the module that a matching request visits next")};
};

}  // namespace weir::labmods

namespace weir {

template <>
struct Codec<labmods::OpName> {
  static Result<labmods::OpName> read(const Value& value, Warnings& warnings);
  static Value write(const labmods::OpName& option) { return option.name; }
  static OptionInfo describe();
};

template <>
struct Codec<SizeRange> {
  static Result<SizeRange> read(const Value& value, Warnings& warnings);
  static Value write(const SizeRange& option);
  static OptionInfo describe() { return {.type = "size range"}; }
};

template <class T>
struct Codec<labmods::AnyOf<T>> : Codec<std::vector<Located<T>>> {
  using List = Codec<std::vector<Located<T>>>;

  static Result<labmods::AnyOf<T>> read(const Value& value, Warnings& warnings) {
    if (value.is_list() && value.items.empty()) return bad_input(value.where, "an empty list matches nothing");
    return labmods::AnyOf<T>{WEIR_TRY(List::read(value, warnings))};
  }

  static Value write(const labmods::AnyOf<T>& option) {
    Value list = List::write(option);
    std::ranges::sort(list.items, {}, &Value::text);
    list.items.erase(std::unique(list.items.begin(), list.items.end()), list.items.end());
    return list;
  }
};

}  // namespace weir
