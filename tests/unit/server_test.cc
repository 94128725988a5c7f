#include "runtime/control/server.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <thread>

#include "base/directory.hpp"
#include "base/rpc_client.hpp"
#include "base/unix_socket.hpp"
#include "runtime/control/connection.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

namespace fs = std::filesystem;

const std::string version_call = R"({"jsonrpc":"2.0","id":1,"method":"version"})";

/// A client that follows no protocol. Each of its calls gives up after ten seconds.
class RawClient {
 public:
  explicit RawClient(const fs::path& directory) : socket_{must(connect_to(directory / socket_name, 10s))} {
    const timeval timeout{.tv_sec = 10, .tv_usec = 0};
    ::fcntl(socket_.get(), F_SETFL, 0);
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
      ::setsockopt(socket_.get(), SOL_SOCKET, option, &timeout, sizeof timeout);
    }
  }

  bool send(const std::string& bytes, int flags = 0) {
    return ::send(socket_.get(), bytes.data(), bytes.size(), flags | MSG_NOSIGNAL) == std::ssize(bytes);
  }
  void finish() { ::shutdown(socket_.get(), SHUT_WR); }
  std::string line() {
    std::string text;
    for (char byte = 0; ::recv(socket_.get(), &byte, 1, 0) == 1 && byte != '\n';) text += byte;
    return text;
  }

 private:
  Descriptor socket_;
};

class Server : public testing::Test {
 protected:
  void SetUp() override {
    // Longer than a socket address, and with the socket of a daemon that died.
    fs::create_directory(directory);
    must(listen_at(directory / socket_name));
    runtime = must(Runtime::create(directory, Runtime::Scope::daemon));
    server = must(control::Server::create(*runtime, {.directory = directory}));
    thread = std::jthread{[this] { EXPECT_EQ(error_of(server->run()), "(no error)"); }};
  }
  void TearDown() override {
    if (server) server->stop();
  }
  Result<Value> call(std::string_view method, const Value& params = {}) {
    return must(control::Client::connect(directory)).call(method, params);
  }

  TemporaryDirectory temporary;
  fs::path directory = temporary.path() / std::string(200, 'd');
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<control::Server> server;
  std::jthread thread;
};

TEST_F(Server, MountsListsAndUnmounts) {
  const Value file = Value::map({{"text", "{mount: fs::/data/, modules: [{type: passthrough}]}"}});
  EXPECT_EQ(must(call("mount", file)).find("mount")->text, "fs::/data");
  EXPECT_FALSE(call("mount", file));
  EXPECT_EQ(must(call("list")).find("stacks")->items.size(), 1U);
  must(call("unmount", Value::map({{"stack", "fs::/data"}})));
  EXPECT_EQ(must(call("stats")).find("stacks")->items.size(), 0U);
}

TEST_F(Server, AnErrorReachesTheClientWithItsFaultAndPlace) {
  const auto refused = call("mount", Value::map({{"text", "\nmuont: fs::/"}, {"file", "a.yaml"}}));
  ASSERT_EQ(error_of(refused), R"(a.yaml:2:1: unknown key "muont"; did you mean "mount"?)");
  EXPECT_EQ(refused.error().fault, Fault::bad_input);
  EXPECT_EQ(refused.error().where.line, 2U);
}

TEST_F(Server, LinesMayComeInPiecesOrTogetherAndTheLastNeedsNoNewline) {
  RawClient client{directory};
  ASSERT_TRUE(client.send(version_call.substr(0, 10)));
  must(call("version"));
  ASSERT_TRUE(client.send(version_call.substr(10) + "\r\n\n{\n" + version_call));
  client.finish();
  EXPECT_THAT(client.line(), HasSubstr(R"("result")"));
  EXPECT_THAT(client.line(), HasSubstr("-32700"));
  EXPECT_THAT(client.line(), HasSubstr(R"("result")"));
  EXPECT_EQ(client.line(), "");
}

TEST_F(Server, ALineOverTheLimitIsRefusedAndTheNextIsServed) {
  RawClient client{directory};
  ASSERT_TRUE(client.send(std::string(9 << 20, 'x') + '\n' + version_call + '\n'));
  EXPECT_THAT(client.line(), HasSubstr("longer than 8MiB"));
  EXPECT_THAT(client.line(), HasSubstr(R"("result")"));
}

TEST_F(Server, ClientsThatAreIdleOrNeverReadHoldNobodyUp) {
  std::vector<RawClient> idle;
  while (idle.size() < 200) idle.emplace_back(directory);
  RawClient deaf{directory};
  for (int round = 0; round < 20; ++round) {
    while (deaf.send(version_call + '\n', MSG_DONTWAIT)) continue;
    EXPECT_TRUE(call("version"));
  }
  EXPECT_THAT(deaf.line(), HasSubstr(R"("result")"));
}

TEST_F(Server, AnswersOtherThreadsOfItsProcessUntilItStops) {
  const std::string line = R"({"jsonrpc":"2.0","id":1,"method":"version"})";
  EXPECT_THAT(server->call(line), HasSubstr("kit_version"));
  server->stop();
  thread.join();
  EXPECT_EQ(server->call(line), "");
}

TEST_F(Server, RemovesItsSocketWhenItEnds) {
  server->stop();
  thread.join();
  server.reset();
  EXPECT_FALSE(fs::exists(directory / socket_name));
  EXPECT_THAT(error_of(control::Client::connect(directory)), StartsWith("no daemon at "));
}

TEST(ControlClient, GivesUpOnAServerThatDoesNotAnswer) {
  const TemporaryDirectory directory;
  const Descriptor silent = must(listen_at(directory.path() / socket_name));
  EXPECT_THAT(error_of(must(control::Client::connect(directory.path(), 20ms)).call("version")),
              HasSubstr("did not answer within 20ms"));
}

TEST(Peer, IsWhatTheKernelSays) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const Descriptor near{ends[0]};
  const Descriptor far{ends[1]};
  const Peer peer = must(control::peer_of(near.get()));
  EXPECT_EQ(peer.user, ::geteuid());
  EXPECT_EQ(peer.pid, static_cast<uint32_t>(::getpid()));
  EXPECT_EQ(std::ssize(peer.other_groups), ::getgroups(0, nullptr));
}

}  // namespace
}  // namespace weir::test
