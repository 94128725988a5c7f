#include "runtime/plan/plan.hpp"

#include "base/install_tree.hpp"
#include "base/json.hpp"
#include "base/yaml.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

/// Asks its Setup for whatever its options say.
struct Probe {
  static constexpr auto name = "test_probe";
  static constexpr auto takes = Kind::any;
  static constexpr bool runs_inline = true;

  struct Options {
    std::vector<Located<std::string>> feed;
    std::vector<Located<std::string>> use;
    std::vector<Located<std::string>> routes;
    bool closed = false;
    static constexpr auto fields =
        std::tuple{field("feed", &Options::feed, ""), field("use", &Options::use, ""),
                   field("routes", &Options::routes, ""), field("closed", &Options::closed, "")};
  };

  static Result<> configure(const Options& options, Setup& setup) {
    for (const auto& channel : options.feed) WEIR_TRY(setup.feed_channel(channel));
    for (const auto& channel : options.use) WEIR_TRY(setup.use_channel(channel));
    for (const auto& id : options.routes) WEIR_TRY(setup.edge_to(id));
    if (options.closed) setup.never_falls_through();
    return {};
  }
  static Verdict submit(const Request& /*request*/, Context& /*context*/) { return forward(); }
};

struct FilesToBlocks {
  static constexpr auto name = "test_files_to_blocks";
  static constexpr auto takes = Kind::file;
  static constexpr auto emits = Kind::block;
  static Verdict submit(const Request& /*request*/, Context& /*context*/) { return forward(); }
};

struct Disk {
  static constexpr auto name = "test_disk";
  static constexpr auto takes = Kind::block;
  static constexpr auto role = Role::driver;
  static Verdict submit(const Request& /*request*/, Context& /*context*/) { return grant(); }
};

constexpr ModuleType probe = detail::type_of<Probe>();
constexpr ModuleType files_to_blocks = detail::type_of<FilesToBlocks>();
constexpr ModuleType disk = detail::type_of<Disk>();
[[gnu::used, gnu::section("weir_types")]] const ModuleType* const probe_entry = &probe;
[[gnu::used, gnu::section("weir_types")]] const ModuleType* const files_to_blocks_entry = &files_to_blocks;
[[gnu::used, gnu::section("weir_types")]] const ModuleType* const disk_entry = &disk;

constexpr auto driver = "{type: passthrough}";

/// The first module is on line 3, from column 3.
std::string file_of(std::initializer_list<std::string> modules, const std::string& more = "") {
  std::string text = "mount: fs::/data\nmodules:\n";
  for (const std::string& module : modules) text += "- " + module + '\n';
  return text + more;
}

Result<Plan> plan(const std::string& text, const ChannelIds& earlier = {}) {
  return plan_stack(must(parse_yaml(text)), earlier);
}

std::string refusal_of(std::initializer_list<std::string> modules, const std::string& more = "") {
  return error_of(plan(file_of(modules, more)));
}

std::vector<std::string> warnings_of(const Plan& planned) {
  std::vector<std::string> texts;
  for (const Error& warning : planned.warnings) texts.push_back(warning.text());
  return texts;
}

TEST(MountName, IsNormalized) {
  EXPECT_EQ(must(parse_mount_name("fs::/a//b/./c/../")).text(), "fs::/a/b");
  EXPECT_EQ(must(parse_mount_name("kv:://")).text(), "kv::/");
  EXPECT_EQ(must(parse_mount_name("blk::/disk")).kind, Kind::block);
}

TEST(MountName, NeedsItsKindAndAnAbsolutePath) {
  EXPECT_THAT(error_of(parse_mount_name("/data")), HasSubstr(R"(did you mean "fs::/data"?)"));
  EXPECT_THAT(error_of(parse_mount_name("kv:/data")), HasSubstr(R"(did you mean "kv::/data"?)"));
  EXPECT_THAT(error_of(parse_mount_name("fs::data")), HasSubstr("absolute path"));
}

TEST(Plan, ModulesFollowInOrderUnlessNextSaysOtherwise) {
  const Plan planned = must(plan(file_of({"{type: test_probe, next: noop, routes: passthrough}", driver, "{type: noop}",
                                          "{type: passthrough, id: end}"})));
  EXPECT_EQ(planned.modules[0].next, ModuleIndex{2});
  EXPECT_EQ(planned.modules[1].next, no_module);
  EXPECT_EQ(planned.modules[2].next, ModuleIndex{3});
  EXPECT_EQ(must(plan_stack(planned.document)).modules[0].next, ModuleIndex{2});
}

TEST(Plan, FilesThatMeanTheSameHaveOneNormalForm) {
  const Plan terse = must(plan(file_of({"{type: noop}", driver}, "allow: {user: [2, 1, 2]}")));
  const Plan wordy =
      must(plan("{modules: [{next: passthrough, id: noop, type: noop}, {type: passthrough}], version: '1',"
                " execution: inline, allow: {group: [], user: ['1', '2']}, mount: 'fs::/data/'}"));
  EXPECT_EQ(to_json(terse.document), to_json(wordy.document));
  EXPECT_EQ(to_json(must(plan_stack(terse.document)).document), to_json(terse.document));
}

TEST(Plan, ASlipGetsItsPlaceAndASuggestion) {
  EXPECT_EQ(refusal_of({"type: pasthrough"}), R"(3:9: unknown module type "pasthrough"; did you mean "passthrough"?)");
  EXPECT_EQ(refusal_of({"tpye: noop"}), R"(3:3: unknown key "tpye"; did you mean "type"?)");
  EXPECT_EQ(refusal_of({"{type: noop, nxt: a}"}), R"(3:16: unknown key "nxt"; did you mean "next"?)");
  EXPECT_EQ(refusal_of({driver}, "alow: {}"), R"(4:1: unknown key "alow"; did you mean "allow"?)");
  EXPECT_THAT(refusal_of({driver}, "execution: inlne"), HasSubstr(R"(did you mean "inline"?)"));
  EXPECT_EQ(refusal_of({"{type: noop, next: passthru}", "{type: passthrough, id: passthro}"}),
            R"(3:22: next: no module has the id "passthru"; did you mean "passthro"?)");
}

TEST(Plan, ACycleIsBlamedOnItsNext) {
  EXPECT_EQ(refusal_of({"{type: noop, id: a}", "{type: noop, id: b, next: a}", driver}),
            "4:29: the modules form a cycle: a -> b -> a");
  EXPECT_THAT(refusal_of({"{type: test_probe, routes: test_probe}", driver}), HasSubstr("cycle"));
}

TEST(Plan, IdsDiffer) {
  EXPECT_THAT(refusal_of({"type: noop", "type: noop", driver}),
              StartsWith(R"(4:9: duplicate id "noop", first used on line 3)"));
}

TEST(Plan, EveryModuleIsReachable) {
  EXPECT_THAT(refusal_of({driver, "{type: passthrough, id: b}"}), StartsWith(R"(4:3: module "b" is unreachable)"));
  EXPECT_THAT(refusal_of({"{type: test_probe, closed: true, routes: passthrough}", "type: noop", driver}),
              StartsWith(R"(4:3: module "noop" is unreachable)"));
}

TEST(Plan, EveryWayEndsInADriver) {
  EXPECT_THAT(refusal_of({"type: noop"}), StartsWith(R"(3:3: the stack ends at "noop", which is not a driver)"));
  EXPECT_THAT(refusal_of({"{type: passthrough, next: a}"}), HasSubstr("has no `next`"));
  EXPECT_THAT(error_of(plan("mount: fs::/\nmodules: []")), StartsWith("2:10: a stack needs a module"));
}

TEST(Plan, KindsMustFitThroughModulesThatTakeAny) {
  EXPECT_EQ(refusal_of({"type: noop", "type: test_disk"}),
            R"(4:3: module "test_disk" takes block requests, but "noop" sends it file requests)");
  EXPECT_THAT(refusal_of({"type: test_disk"}), HasSubstr(R"(the mount "fs::/data" sends it file requests)"));
  EXPECT_THAT(refusal_of({"type: test_files_to_blocks", "type: noop", driver}), HasSubstr("sends it block requests"));
}

TEST(Plan, RunsInlineIfEveryModuleCan) {
  EXPECT_EQ(must(plan(file_of({driver}))).execution, Execution::in_caller);
  EXPECT_EQ(must(plan(file_of({driver}, "execution: queued"))).execution, Execution::queued);
  EXPECT_EQ(must(plan(file_of({"type: test_files_to_blocks", "type: test_disk"}))).execution, Execution::queued);
  EXPECT_THAT(refusal_of({"type: test_files_to_blocks", "type: test_disk"}, "execution: inline"),
              HasSubstr("cannot run inline"));
}

TEST(Plan, AnotherVersionIsRefusedBeforeItsKeysAre) {
  EXPECT_EQ(refusal_of({driver}, "novelty: 1\nversion: 2"), "5:10: this Weir reads stack files of version 1, not 2");
}

TEST(Plan, AllowTakesNamesAndNumbersAndWarnsOfStrangers) {
  const Plan planned = must(plan(file_of({driver}, "allow: {user: [root, 1234], group: no-such-group}")));
  EXPECT_THAT(planned.allowed.users, testing::UnorderedElementsAre(0, 1234));
  EXPECT_THAT(planned.allowed.groups, IsEmpty());
  EXPECT_FALSE(planned.allowed.everyone);
  EXPECT_THAT(warnings_of(planned), ElementsAre(HasSubstr(R"(no group "no-such-group")")));
  EXPECT_TRUE(must(plan(file_of({driver}, "allow: {user: '*'}"))).allowed.everyone);
}

TEST(Plan, AChannelThatNothingFeedsInTimeIsAWarning) {
  EXPECT_THAT(warnings_of(must(plan(file_of({"{type: test_probe, id: a, feed: bulk}",
                                             "{type: test_probe, use: [blk, bulk, default]}", driver})))),
              ElementsAre(R"(4:28: no rule feeds the channel "blk"; did you mean "bulk"?)"));
  EXPECT_THAT(warnings_of(must(
                  plan(file_of({"{type: test_probe, id: a, use: bulk}", "{type: test_probe, feed: bulk}", driver})))),
              ElementsAre(HasSubstr("ahead of this module")));
}

TEST(Plan, AChannelsNameHasOneToTwoHundredBytes) {
  const auto feeding = [](size_t bytes) { return "{type: test_probe, feed: '" + std::string(bytes, 'x') + "'}"; };
  EXPECT_EQ(must(plan(file_of({feeding(200), driver}))).channels.size(), 2U);
  EXPECT_THAT(refusal_of({feeding(201), driver}), HasSubstr("1 to 200 bytes"));
  EXPECT_THAT(refusal_of({feeding(0), driver}), HasSubstr("1 to 200 bytes"));
}

TEST(Plan, ChannelsKeepTheirNumbersAndNoOldNumberIsReused) {
  const ChannelIds earlier{{"default", ChannelId{0}}, {"gone", ChannelId{1}}, {"kept", ChannelId{2}}};
  const ChannelIds expected{{"default", ChannelId{0}}, {"kept", ChannelId{2}}, {"new", ChannelId{3}}};
  EXPECT_EQ(must(plan(file_of({"{type: test_probe, feed: [new, kept]}", driver}), earlier)).channels, expected);
}

TEST(Plan, ManyChannelsGetFewWarnings) {
  Value document = must(parse_yaml(file_of({"{type: test_probe, feed: [], use: []}", driver})));
  Value& module = document.find("modules")->items.front();
  for (int rule = 0; rule < 100'000; ++rule)
    module.find("feed")->items.emplace_back("fed" + std::to_string(rule % 10'000));
  for (int channel = 0; channel < 10'000; ++channel) module.find("use")->items.emplace_back(channel);
  const Plan planned = must(plan_stack(document));
  EXPECT_EQ(planned.channels.size(), 20'001U);
  EXPECT_THAT(warnings_of(planned), AllOf(testing::SizeIs(11), testing::Contains(HasSubstr("9990 more"))));
}

TEST(ReadyStacks, AreAllValidWithoutAWarning) {
  ASSERT_THAT(ready_files(), testing::Contains("tenants"));
  for (const std::string& name : ready_files()) {
    const Value document = must(load_yaml(must(find_stack_file(name))));
    EXPECT_THAT(warnings_of(must(plan_stack(document))), IsEmpty()) << name;
  }
}

TEST(ReadyStacks, AreSuggestedForASlip) {
  EXPECT_THAT(error_of(find_stack_file("tenats")), HasSubstr(R"(did you mean "tenants"?)"));
}

}  // namespace
}  // namespace weir::test
