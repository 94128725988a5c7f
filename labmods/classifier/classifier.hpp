#pragma once

#include <weir/hash.hpp>
#include <weir/match.hpp>
#include <weir/module.hpp>
#include <weir/unmatched.hpp>

namespace weir::labmods {

/// Gives each request the channel of the first rule that it matches.
///
/// If all of a rule's patterns for some key begin with literal text, the rule is indexed by a hash of that text. So the
/// search time depends on the rules that could match, and not on the total number of rules.
struct Classifier {
  static constexpr auto name = "classifier";
  static constexpr auto help = "Sorts requests into channels, by the first rule that matches";
  static constexpr auto takes = Kind::any;
  static constexpr auto role = Role::classifies;
  static constexpr bool runs_inline = true;
  static constexpr bool repeatable = true;

  struct Options {
    std::vector<Located<ClassifierRule>> rules;
    std::vector<Located<std::string>> routes;
    std::optional<bool> report_unmatched;
    std::optional<Located<Duration>> hold_unmatched;
    static constexpr auto fields = std::tuple{
        field("rules", &Options::rules, "The first match wins; no match means the channel default"),
        field("routes", &Options::routes, "The ids of modules that only a policy or a later rule will lead to"),
        field("report_unmatched", &Options::report_unmatched, "Tell the control API of callers that match no rule"),
        field("hold_unmatched", &Options::hold_unmatched,
              "Also hold a new such caller, until a rule matches or for this long")};
  };

  using Shared = UnmatchedCallers;

  /// What a test looks at. `size` is tested last, so that it narrows a lease only if the rest of the rule matches.
  enum class Key : uint32_t { job, account, context, thread, program, path, file_name, pid, user, group, size };

  /// One alternative for one key: a pattern, or a range of numbers.
  struct Test {
    Key key;
    uint32_t is_last_alternative;
    Slice<char> pattern;
    uint64_t least;
    uint64_t most;
  };

  struct Rule {
    uint32_t op_bits;
    Slice<Test> tests;
    ChannelId channel;
    ModuleIndex next;
    bool has_channel;
    bool has_per;
    Per per;
  };

  /// A key and a prefix length to look up in the index: some rule has a literal prefix of that length for that key.
  struct Probe {
    Key key;
    uint32_t length;
  };

  /// An entry of an open-addressed table, with its rules in order. An entry with no rules is a free slot.
  struct IndexEntry {
    uint64_t hash;
    Slice<uint32_t> rules;
  };

  // Padding would make equal rules differ in their bytes, and the runtime would then publish a needless new epoch.
  static_assert(std::has_unique_object_representations_v<Test> && std::has_unique_object_representations_v<Probe>);

  static uint64_t index_hash(Key key, std::string_view text) { return mix(static_cast<uint64_t>(key), text); }
  static uint64_t index_hash(Key key, uint64_t number) { return mix(static_cast<uint64_t>(key) << 32U, number); }

  Result<> configure(const Options& options, Setup& setup);
  Verdict submit(Request& request, Context& context) const;

  /// How long a new caller that matches no rule is held. Negative if such callers are neither held nor reported.
  Duration unmatched_hold;
  Slice<Rule> rules;
  Slice<uint32_t> unindexed;
  Slice<Probe> probes;
  Slice<IndexEntry> index;
};

}  // namespace weir::labmods
