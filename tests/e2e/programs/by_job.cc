// A classifier that is not Weir's own. Its rules can name only a job, and the job `spare` needs no rule.
#include <weir/match.hpp>
#include <weir/module.hpp>

namespace {

using namespace weir;

struct ByJob {
  static constexpr auto name = "by_job";
  static constexpr auto takes = Kind::any;
  static constexpr auto role = Role::classifies;
  static constexpr bool runs_inline = true;

  struct Options {
    std::vector<ClassifierRule> rules;
    static constexpr auto fields = std::tuple{field("rules", &Options::rules, "The first match wins")};
  };

  struct Rule {
    Slice<char> job;
    ChannelId channel;
  };

  Result<> configure(const Options& options, Setup& setup) {
    std::vector<Rule> all;
    for (const ClassifierRule& rule : options.rules) {
      if (rule.match.job.empty() || !rule.channel) continue;
      all.push_back({setup.store<char>(rule.match.job.front().value), WEIR_TRY(setup.feed_channel(*rule.channel))});
    }
    rules = setup.store<Rule>(all);
    spare_channel = WEIR_TRY(setup.feed_channel({"spare", {}}));
    return {};
  }

  Verdict submit(Request& request, Context& context) const {
    if (request.caller->job == "spare") request.channel = request.options_channel = spare_channel;
    for (const Rule& rule : context.data(rules)) {
      if (!std::ranges::equal(context.data(rule.job), request.caller->job)) continue;
      request.channel = request.options_channel = rule.channel;
      break;
    }
    return forward();
  }

  Slice<Rule> rules;
  ChannelId spare_channel;
};

}  // namespace

WEIR_MODULE(ByJob)
