#include "classifier.hpp"

#include <algorithm>
#include <weir/glob.hpp>

namespace weir::labmods {
namespace {

using Key = Classifier::Key;

std::string_view text_of(Key key, const Request& request) {
  switch (key) {
    case Key::job: return request.caller->job;
    case Key::account: return request.caller->account;
    case Key::context: return request.caller->context;
    case Key::thread: return request.caller->thread;
    case Key::program: return request.caller->program;
    case Key::path: return request.path;
    default: break;
  }
  std::string_view name = request.path;
  name.remove_prefix(name.rfind('/') + 1);
  return name;
}

/// `*` matches any job or context, but not a missing job or context. So empty text matches only the empty pattern.
bool text_matches(std::string_view pattern, std::string_view text) {
  return text.empty() ? pattern.empty() : glob_matches_text(pattern, text);
}

bool size_matches(const Classifier::Test& test, const Request& request, Context& context) {
  if (!moves_data(request.op)) return false;
  const SizeRange range{Bytes{test.least}, Bytes{test.most}};
  if (request.size < range.least) {
    context.holds_for({.most = range.least - 1_B});
    return false;
  }
  if (request.size > range.most) {
    context.holds_for({.least = range.most + 1_B});
    return false;
  }
  context.holds_for(range);
  return true;
}

/// A lease for reads or writes covers one file, but a lease for metadata calls covers all the files of a directory. So
/// if the verdict on a metadata call depends on the path, an empty size range stops the verdict from being reused.
void note_use_of(Key key, const Request& request, Context& context) {
  if ((key == Key::path || key == Key::file_name) && is_metadata(request.op)) context.holds_for({1_B, 0_B});
}

bool passes(const Classifier::Test& test, const Request& request, Context& context) {
  const Caller& caller = *request.caller;
  const std::string_view pattern = context.text(test.pattern);
  const auto is_in_range = [&](uint64_t number) { return test.least <= number && number <= test.most; };
  note_use_of(test.key, request, context);
  switch (test.key) {
    case Key::pid: return is_in_range(caller.pid);
    case Key::user: return is_in_range(caller.user);
    case Key::group: return is_in_range(caller.group) || std::ranges::any_of(caller.other_groups, is_in_range);
    case Key::size: return size_matches(test, request, context);
    case Key::path: return !request.path.empty() && glob_matches_path(pattern, request.path);
    case Key::program: return text_matches(pattern, caller.program) || text_matches(pattern, caller.resolved_program);
    default: return text_matches(pattern, text_of(test.key, request));
  }
}

bool matches(const Classifier::Rule& rule, const Request& request, Context& context) {
  if ((rule.op_bits >> static_cast<unsigned>(request.op) & 1U) == 0) return false;
  bool has_passed = false;
  for (const Classifier::Test& test : context.data(rule.tests)) {
    has_passed = has_passed || passes(test, request, context);
    if (test.is_last_alternative && !std::exchange(has_passed, false)) return false;
  }
  return true;
}

/// Finds the first rule that matches, among lists of candidates that come in any order.
class Search {
 public:
  Search(const Classifier& classifier, const Request& request, Context& context)
      : classifier_{classifier}, request_{request}, context_{context}, rules_{context.data(classifier.rules)} {}

  const Classifier::Rule* run() {
    const Caller& caller = *request_.caller;
    for (const Classifier::Probe& probe : context_.data(classifier_.probes)) {
      if (probe.key == Key::pid || probe.key == Key::user) {
        look_up(Classifier::index_hash(probe.key, probe.key == Key::pid ? caller.pid : caller.user));
        continue;
      }
      note_use_of(probe.key, request_, context_);
      look_up(probe, text_of(probe.key, request_));
      if (probe.key == Key::program) look_up(probe, caller.resolved_program);
    }
    consider(classifier_.unindexed);
    return first_ < rules_.size() ? &rules_[first_] : nullptr;
  }

 private:
  void look_up(const Classifier::Probe& probe, std::string_view text) {
    if (text.size() >= probe.length) look_up(Classifier::index_hash(probe.key, {text.data(), probe.length}));
  }

  void look_up(uint64_t hash) {
    const auto table = context_.data(classifier_.index);
    for (uint64_t slot = hash;; ++slot) {
      const Classifier::IndexEntry& entry = table[slot & (table.size() - 1)];
      if (entry.rules.count == 0) return;
      if (entry.hash == hash) return consider(entry.rules);
    }
  }

  void consider(Slice<uint32_t> candidates) {
    for (const uint32_t number : context_.data(candidates)) {
      if (number >= first_) return;
      if (matches(rules_[number], request_, context_)) first_ = number;
    }
  }

  const Classifier& classifier_;
  const Request& request_;
  Context& context_;
  std::span<const Classifier::Rule> rules_;
  uint32_t first_ = UINT32_MAX;
};

}  // namespace

Verdict Classifier::submit(Request& request, Context& context) const {
  const Rule* rule = Search{*this, request, context}.run();
  if (rule == nullptr) {
    if (unmatched_hold < 0s) return forward();
    const std::optional<Instant> first_seen = context.shared<Shared>().note(*request.caller, context.now());
    const bool is_held = first_seen && context.now() < *first_seen + unmatched_hold;
    return is_held ? resume_at(*first_seen + unmatched_hold) : forward();
  }
  if (rule->has_channel) request.channel = request.options_channel = rule->channel;
  if (rule->has_per) request.channel = context.host().channel_for(rule->channel, rule->per, *request.caller);
  return forward(rule->next);
}

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Classifier)
