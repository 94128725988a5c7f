#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <thread>

#include "tests/unit/queued_rig.hpp"

namespace weir::test {
namespace {

class IoUring : public testing::Test {
 public:
  static constexpr Bytes size = 1_MiB;

  void SetUp() override {
    const std::string bytes(size.count, 'x');
    ASSERT_EQ(::write(file.get(), bytes.data(), bytes.size()), size.count);
    ASSERT_EQ(::fsync(file.get()), 0);
    try {
      rig.emplace("{type: io_uring, device: " + image + "}");
    } catch (const std::runtime_error& error) {
      ASSERT_THAT(error.what(), HasSubstr("io_uring is forbidden"));
      GTEST_SKIP() << error.what();
    }
    client = &rig->connect("", 1, size);
  }

  /// The result of a read from the device, which a thread submits after `prepare` and then ends.
  int64_t read_by_brief_thread(const std::function<void()>& prepare) {
    ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    client->ended.clear();
    client->send(Op::read, 0, size);
    std::thread{[&] {
      prepare();
      client->queue->serve();
    }}.join();
    has_set_timer = client->queue->engine()->due_at() != Instant::max();
    const auto deadline = std::chrono::steady_clock::now() + 10s;
    while (client->ended.empty() && std::chrono::steady_clock::now() < deadline) rig->run_for(1ms);
    return client->ended.empty() ? -ETIMEDOUT : client->ended[0].result;
  }

  TemporaryDirectory directory;
  std::string image = directory.path() / "disk.img";
  Descriptor file{::open(image.c_str(), O_RDWR | O_CREAT, 0600)};
  std::optional<QueuedRig> rig;
  QueuedRig::Client* client = nullptr;
  bool has_set_timer = false;
};

void refuse_submissions_of_this_thread() {
  std::array<sock_filter, 4> steps{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_enter, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAGAIN),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{steps.size(), steps.data()};
  ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

TEST_F(IoUring, AReadOutlivesTheThreadThatSubmittedIt) {
  for (int round = 0; round < 10; ++round) ASSERT_EQ(read_by_brief_thread([] {}), size.count);
}

TEST_F(IoUring, ASleepingWorkerIsWokenToRepeatARefusedSubmission) {
  EXPECT_EQ(read_by_brief_thread(refuse_submissions_of_this_thread), size.count);
  EXPECT_TRUE(has_set_timer);
}

}  // namespace
}  // namespace weir::test
