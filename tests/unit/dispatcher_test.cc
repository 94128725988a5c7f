#include "runtime/control/dispatcher.hpp"

#include "base/json.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

constexpr auto stack_params = R"({"stack":{"mount":"fs::/data","modules":[{"type":"passthrough"}]}})";

class Dispatcher : public testing::Test {
 protected:
  std::string answer(const std::string& line) { return dispatcher.answer(line, peer).line; }
  std::string call(const std::string& method, const std::string& params = "{}") {
    return answer(R"({"jsonrpc":"2.0","id":1,"method":")" + method + R"(","params":)" + params + "}");
  }
  void become_guest() { peer.user = peer.group = ::geteuid() + 1; }

  TemporaryDirectory directory;
  std::unique_ptr<Runtime> runtime = must(Runtime::create(directory.path(), Runtime::Scope::daemon));
  control::Dispatcher dispatcher{*runtime, "secret", {}};
  Peer peer{.user = ::geteuid()};
};

TEST_F(Dispatcher, MalformedMessagesGetTheCodesOfTheStandard) {
  EXPECT_THAT(answer("{"), HasSubstr(R"("id":null,"error":{"code":-32700)"));
  for (const char* line : {"1", "[]", R"({"id":1,"method":"list"})", R"({"jsonrpc":"2.0","method":1})",
                           R"({"jsonrpc":"2.0","id":{},"method":"list"})"}) {
    EXPECT_THAT(answer(line), HasSubstr(R"("code":-32600)")) << line;
  }
  EXPECT_THAT(call("lsit"), AllOf(HasSubstr(R"("code":-32601)"), HasSubstr(R"(did you mean \"list\")")));
  EXPECT_THAT(call("unmount"), HasSubstr(R"("code":-32602)"));
  EXPECT_THAT(call("mount"), HasSubstr(R"("code":-32602)"));
}

TEST_F(Dispatcher, ANotificationActsAndGetsNoAnswer) {
  EXPECT_EQ(answer(R"({"jsonrpc":"2.0","method":"mount","params":)" + std::string{stack_params} + "}"), "");
  EXPECT_EQ(answer(R"([{"jsonrpc":"2.0","method":"nonesuch"}])"), "");
  EXPECT_THAT(call("list"), HasSubstr("fs::/data"));
}

TEST_F(Dispatcher, ABatchIsAnsweredInOrderWithItsIdsAsGiven) {
  const Value replies = must(parse_json(answer(R"([{"jsonrpc":"2.0","id":"7","method":"version"},)"
                                               R"({"jsonrpc":"2.0","method":"version"}, 5])")));
  ASSERT_EQ(replies.items.size(), 2U);
  EXPECT_THAT(to_json(replies.items[0]), HasSubstr(R"("id":"7","result")"));
  EXPECT_THAT(to_json(replies.items[1]), HasSubstr(R"("id":null,"error")"));
}

TEST_F(Dispatcher, OnlyTheOwnerChangesAnythingTokenOrNot) {
  ASSERT_THAT(call("mount", stack_params), HasSubstr(R"("result")"));
  become_guest();
  EXPECT_THAT(call("mount", stack_params), HasSubstr(R"("code":-32002)"));
  EXPECT_THAT(call("unmount", R"({"stack":"fs::/data","token":"secret"})"), HasSubstr(R"("code":-32002)"));
  EXPECT_THAT(call("version"), HasSubstr(R"("result")"));
}

TEST_F(Dispatcher, AGuestWithTheTokenReportsAProgramFirstOnce) {
  become_guest();
  const std::string report = R"({"run":"1","program":"/bin/x","reason":"static","token":)";
  EXPECT_THAT(call("report_ungoverned", report + R"("secreT"})"), HasSubstr(R"("code":-32002)"));
  EXPECT_EQ(call("report_ungoverned", report + R"("secret"})"), R"({"jsonrpc":"2.0","id":1,"result":{"first":true}})"
                                                                "\n");
  EXPECT_THAT(call("report_ungoverned", report + R"("secret"})"), HasSubstr(R"({"first":false})"));
}

TEST_F(Dispatcher, ARefusedSegmentPassesNoDescriptor) {
  const control::Answer refused =
      dispatcher.answer(R"({"jsonrpc":"2.0","id":1,"method":"open_segment","params":{"name":"nonesuch"}})", peer);
  EXPECT_THAT(refused.line, HasSubstr(R"("error")"));
  EXPECT_FALSE(refused.passed);
}

}  // namespace
}  // namespace weir::test
