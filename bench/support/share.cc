#include "bench/support/share.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <cstring>
#include <deque>
#include <fstream>
#include <mutex>
#include <thread>

#include "bench/support/row.hpp"

namespace weir::bench {
namespace {

constexpr Duration delay = 1ms;

/// Carries SFTP requests from standard input to a server, whose answers go straight to standard output.
class Link {
 public:
  explicit Link(const std::string& count_file)
      : count_{static_cast<uint64_t*>(::mmap(nullptr, sizeof(uint64_t), PROT_WRITE, MAP_SHARED,
                                             ::open(count_file.c_str(), O_RDWR | O_CLOEXEC), 0))} {}

  int run() {
    // NOLINTNEXTLINE(cert-env33-c): a fixed command
    FILE* server = ::popen("exec /usr/lib/openssh/sftp-server", "w");
    ::prctl(PR_SET_TIMERSLACK, 1);
    std::thread sender{[&] { deliver(server); }};
    for (uint32_t size = 0; std::fread(&size, sizeof size, 1, stdin) == 1; ++*count_) {
      std::string packet(sizeof size + ntohl(size), '\0');
      std::memcpy(packet.data(), &size, sizeof size);
      if (std::fread(&packet[sizeof size], ntohl(size), 1, stdin) != 1) break;
      send(std::move(packet));
    }
    send("");
    sender.join();
    return ::pclose(server);
  }

 private:
  void send(std::string packet) {
    const std::scoped_lock lock{mutex_};
    on_their_way_.emplace_back(std::chrono::steady_clock::now() + delay, std::move(packet));
    has_more_.notify_one();
  }

  void deliver(FILE* server) {
    for (;;) {
      std::unique_lock lock{mutex_};
      has_more_.wait(lock, [&] { return !on_their_way_.empty(); });
      const auto [due, packet] = std::move(on_their_way_.front());
      on_their_way_.pop_front();
      lock.unlock();
      std::this_thread::sleep_until(due);
      if (std::fwrite(packet.data(), packet.size(), 1, server) != 1 || std::fflush(server) != 0) return;
    }
  }

  uint64_t* count_;
  std::mutex mutex_;
  std::condition_variable has_more_;
  std::deque<std::pair<std::chrono::steady_clock::time_point, std::string>> on_their_way_;
};

/// sshfs starts this in place of ssh.
const Subject link_subject{"link", [](const Words& arguments) { return Link{arguments.at(0)}.run(); }};

dev_t device_of(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? status.st_dev : 0;
}

}  // namespace

FuseMount::FuseMount(std::string directory, const Words& server) : directory_{std::move(directory)} {
  std::filesystem::create_directories(directory_);
  const dev_t beneath = device_of(directory_);
  server_.emplace(server);
  for (int tries = 0; device_of(directory_) == beneath; ++tries) {
    if (tries == 1000) throw std::runtime_error{server.front() + " has not mounted " + directory_};
    std::this_thread::sleep_for(10ms);
  }
}

FuseMount::~FuseMount() {
  try {
    output_of({"fusermount3", "-uz", directory_});
    // A cache may still be fetching, and the server ends once that is done.
    server_->finish();
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
}

Share::Share(const Scratch& scratch)
    : FuseMount{scratch.path("share"),
                {"sshfs", "-f", "-o",
                 "ssh_command=" + own_program() + " link " + scratch.sparse("requests", Bytes{sizeof(uint64_t)}),
                 "server:" + scratch.path("served"), scratch.path("share")}},
      count_file_{scratch.path("requests")} {}

double Share::requests() const {
  uint64_t count = 0;
  std::ifstream{count_file_}.read(reinterpret_cast<char*>(&count), sizeof count);
  return static_cast<double>(count);
}

}  // namespace weir::bench
