// The runtime's half of classifier: from rules as they are written to flat tests and their index.
#include <bit>
#include <filesystem>
#include <set>
#include <unordered_map>
#include <weir/glob.hpp>

#include "classifier.hpp"

namespace weir::labmods {
namespace {

using Key = Classifier::Key;

struct Alternative {
  Key key;
  std::string pattern{};
  uint64_t least = 0;
  uint64_t most = 0;
};
using Alternatives = std::vector<Alternative>;

std::string escaped(std::string_view text) {
  std::string pattern;
  for (const char letter : text) {
    if (glob_prefix({&letter, 1}).empty()) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

/// Requests carry resolved paths, so a pattern that starts with a symbolic link must also match the link's target.
std::optional<std::string> resolved_pattern(const std::string& pattern) {
  const std::string_view plain = glob_prefix(pattern);
  const std::string directory{plain.size() == pattern.size() ? plain : plain.substr(0, plain.rfind('/'))};
  std::error_code error;
  const std::string resolved = std::filesystem::weakly_canonical(directory, error);
  if (error || directory.empty() || resolved == directory || resolved == "/") return std::nullopt;
  return escaped(resolved) + pattern.substr(directory.size());
}

void add_path(Alternatives& alternatives, std::string pattern) {
  if (pattern.find('/') == std::string::npos) return alternatives.push_back({Key::file_name, pattern});
  const bool covers_contents = pattern.ends_with('/') || glob_prefix(pattern).size() == pattern.size();
  while (pattern.ends_with('/')) pattern.pop_back();
  if (pattern.starts_with("./")) pattern.erase(0, 2);
  std::vector<std::string> patterns{pattern};
  if (pattern.starts_with('/')) {
    if (auto resolved = resolved_pattern(pattern)) patterns.push_back(*resolved);
  } else if (!pattern.empty()) {
    patterns = {"**/" + pattern};
  }
  for (const std::string& each : patterns) {
    alternatives.push_back({Key::path, each});
    if (covers_contents) alternatives.push_back({Key::path, each + "/**"});
  }
}

Result<std::vector<Alternatives>> conditions_of(const Match& match, Setup& setup) {
  // A client cannot look up user and group names, so they are converted to ids here.
  Warnings warnings;
  const AccountIds accounts = WEIR_TRY(check_match(match, warnings));
  for (Error& warning : warnings) setup.warn(warning.where, std::move(warning.message));
  std::vector<Alternatives> conditions;
  for (const auto& [key, patterns] : {std::pair{Key::job, &match.job}, std::pair{Key::account, &match.account},
                                      std::pair{Key::context, &match.context}, std::pair{Key::thread, &match.thread},
                                      std::pair{Key::program, &match.program}, std::pair{Key::path, &match.path}}) {
    if (patterns->empty()) continue;
    Alternatives& alternatives = conditions.emplace_back();
    for (const auto& [pattern, where] : *patterns) {
      if (key == Key::path) {
        add_path(alternatives, pattern);
      } else {
        alternatives.push_back({key, pattern});
      }
    }
  }
  if (!match.thread.empty() || !match.context.empty()) setup.reads_thread();
  if (!match.pid.empty()) conditions.emplace_back();
  for (const auto& pid : match.pid) conditions.back().push_back({Key::pid, {}, pid.value, pid.value});
  if (!match.user.empty()) conditions.emplace_back();
  for (const auto& [least, most] : accounts.users) conditions.back().push_back({Key::user, {}, least, most});
  if (!match.group.empty()) conditions.emplace_back();
  for (const auto& [least, most] : accounts.groups) conditions.back().push_back({Key::group, {}, least, most});
  if (!match.size.empty()) conditions.emplace_back();
  for (const auto& size : match.size) {
    conditions.back().push_back({Key::size, {}, size.value.least.count, size.value.most.count});
  }
  return conditions;
}

class IndexBuilder {
 public:
  void add(uint32_t rule, const std::vector<Alternatives>& conditions) {
    // Index the rule by the indexable condition that the fewest rules share so far, since that narrows a search most.
    const Alternatives* best = nullptr;
    size_t best_crowd = SIZE_MAX;
    for (const Alternatives& condition : conditions) {
      if (!std::ranges::all_of(condition, is_indexable)) continue;
      const auto sharing = rules_by_hash_.find(hash_of(condition.front()));
      const size_t crowd = sharing == rules_by_hash_.end() ? 0 : sharing->second.size();
      if (crowd < best_crowd) std::tie(best, best_crowd) = std::pair{&condition, crowd};
    }
    if (best == nullptr) return unindexed_.push_back(rule);
    for (const Alternative& alternative : *best) {
      probes_.emplace(alternative.key, glob_prefix(alternative.pattern).size());
      std::vector<uint32_t>& rules = rules_by_hash_[hash_of(alternative)];
      if (rules.empty() || rules.back() != rule) rules.push_back(rule);
    }
  }

  void store(Classifier& classifier, Setup& setup) const {
    std::vector<Classifier::IndexEntry> table(std::bit_ceil(rules_by_hash_.size() * 2 + 1));
    for (const auto& [hash, rules] : rules_by_hash_) {
      uint64_t slot = hash;
      while (table[slot % table.size()].rules.count != 0) ++slot;
      table[slot % table.size()] = {hash, setup.store<uint32_t>(rules)};
    }
    std::vector<Classifier::Probe> probes;
    for (const auto& [key, length] : probes_) probes.push_back({key, length});
    classifier.index = setup.store<Classifier::IndexEntry>(table);
    classifier.probes = setup.store<Classifier::Probe>(probes);
    classifier.unindexed = setup.store<uint32_t>(unindexed_);
  }

 private:
  static bool is_number(Key key) { return key == Key::pid || key == Key::user; }
  static bool is_indexable(const Alternative& alternative) {
    return is_number(alternative.key) ? alternative.least == alternative.most
                                      : !glob_prefix(alternative.pattern).empty();
  }
  static uint64_t hash_of(const Alternative& alternative) {
    return is_number(alternative.key) ? Classifier::index_hash(alternative.key, alternative.least)
                                      : Classifier::index_hash(alternative.key, glob_prefix(alternative.pattern));
  }

  std::unordered_map<uint64_t, std::vector<uint32_t>> rules_by_hash_;
  std::set<std::pair<Key, uint32_t>> probes_;
  std::vector<uint32_t> unindexed_;
};

Result<Classifier::Rule> compile(const Located<ClassifierRule>& located, const std::vector<Alternatives>& conditions,
                                 Setup& setup) {
  const ClassifierRule& written = located.value;
  if (!written.channel && !written.per && !written.next) {
    return bad_input(located.where, "this rule does nothing; give it a channel, or a next");
  }
  std::vector<Classifier::Test> tests;
  for (const Alternatives& condition : conditions) {
    for (const Alternative& each : condition) {
      tests.push_back({each.key, &each == &condition.back(), setup.store<char>(each.pattern), each.least, each.most});
    }
  }
  Classifier::Rule rule{.op_bits = written.match.op.empty() ? UINT32_MAX : 0,
                        .tests = setup.store<Classifier::Test>(tests),
                        .channel = default_channel,
                        .next = no_module,
                        .has_channel = written.channel || written.per,
                        .has_per = written.per.has_value(),
                        .per = written.per.value_or(Per::user)};
  for (const auto& op : written.match.op) rule.op_bits |= op.value.bits;
  if (written.channel) rule.channel = WEIR_TRY(setup.feed_channel(*written.channel));
  if (written.next) rule.next = WEIR_TRY(setup.edge_to(*written.next));
  if (written.per) setup.make_channels_on_demand();
  return rule;
}

}  // namespace

Result<> Classifier::configure(const Options& options, Setup& setup) {
  unmatched_hold = options.report_unmatched.value_or(false) ? 0s : -1s;
  if (options.hold_unmatched) {
    unmatched_hold = options.hold_unmatched->value;
    if (unmatched_hold > 30s) return bad_input(options.hold_unmatched->where, "hold_unmatched: it is at most 30s");
  }
  for (const Located<std::string>& id : options.routes) WEIR_TRY(setup.edge_to(id));
  std::vector<Rule> compiled;
  IndexBuilder builder;
  bool has_matched_all = false;
  bool some_fall_through = false;
  for (const auto& written : options.rules) {
    if (has_matched_all) setup.warn(written.where, "no request reaches this rule: an earlier one matches all");
    const auto conditions = WEIR_TRY(conditions_of(written.value.match, setup));
    builder.add(static_cast<uint32_t>(compiled.size()), conditions);
    compiled.push_back(WEIR_TRY(compile(written, conditions, setup)));
    some_fall_through = some_fall_through || (!has_matched_all && !written.value.next);
    has_matched_all = has_matched_all || (conditions.empty() && written.value.match.op.empty());
  }
  if (has_matched_all && !some_fall_through) setup.never_falls_through();
  rules = setup.store<Rule>(compiled);
  builder.store(*this, setup);
  return {};
}

}  // namespace weir::labmods
