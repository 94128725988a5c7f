#include "bench/support/postgres.hpp"

#include <pwd.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "base/files.hpp"
#include "bench/support/cluster.hpp"
#include "bench/support/row.hpp"

namespace weir::bench {
namespace {

namespace fs = std::filesystem;

std::string program_path(const std::string& name) {
  const std::vector<std::string> versions = names_in("/usr/lib/postgresql");
  if (versions.empty()) throw std::runtime_error{"PostgreSQL is not installed"};
  return "/usr/lib/postgresql/" + versions.back() + "/bin/" + name;
}

/// The server refuses to run as root.
Words as_owner() {
  return ::geteuid() == 0 ? Words{"setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"} : Words{};
}

void make_owned_directory(const std::string& directory) {
  fs::create_directories(directory);
  if (::geteuid() == 0) output_of({"chown", "nobody:nogroup", directory});
}

}  // namespace

void Postgres::create(const Scratch& scratch, const std::string& directory) {
  fs::permissions(scratch.path(), fs::perms::others_exec, fs::perm_options::add);
  make_owned_directory(directory);
  output_of(quietly(as_owner() + Words{program_path("initdb"), "--no-sync", "--username=bench", directory}));
  // So that the database has no stalls of its own in a short run: no checkpoint, no vacuum and no zeroing of the log.
  std::ofstream{directory + "/postgresql.conf", std::ios::app}
      << "listen_addresses = ''\nshared_buffers = 512MB\nmax_wal_size = 8GB\ncheckpoint_timeout = 1d\nautovacuum = "
         "off\n"
         "wal_init_zero = off\n";
  const Postgres server{scratch, directory};
  output_of(quietly(server.client("pgbench") + Words{"--initialize", "--scale=10", "postgres"}));
}

Postgres::Postgres(const Scratch& scratch, const std::string& directory, const Words& wrapper)
    : sockets_{scratch.path("sockets")} {
  make_owned_directory(sockets_);
  server_.emplace(quietly(wrapper + as_owner() + Words{program_path("postgres"), "-D", directory, "-k", sockets_}));
  output_of(Words{"timeout", "60", "sh", "-c", "until \"$@\"; do sleep 0.1; done", "sh"} + client("pg_isready"));
}

Words Postgres::client(const std::string& program) const {
  return {program_path(program), "-h", sockets_, "-U", "bench"};
}

double Postgres::p99(int seconds) const {
  // In memory, or pgbench would wait for the device itself.
  const std::string log = "/dev/shm/weir-bench-pgbench-" + std::to_string(::getpid());
  Process pgbench{client("pgbench") + Words{"--no-vacuum", "--client=4", "--rate=150",
                                            "--time=" + std::to_string(seconds + 1), "--log", "--log-prefix=" + log,
                                            "postgres"}};
  const std::string file = log + '.' + std::to_string(pgbench.pid());
  pgbench.finish();
  std::vector<double> milliseconds;
  std::ifstream lines{file};
  for (std::string line; std::getline(lines, line);) {
    double microseconds = 0;
    std::istringstream{line} >> microseconds >> microseconds >> microseconds;
    milliseconds.push_back(microseconds / 1000);
  }
  fs::remove(file);
  // The first second goes on the new connections' reading of the catalogue.
  return quantile({milliseconds.begin() + std::ssize(milliseconds) / (seconds + 1), milliseconds.end()}, 0.99);
}

}  // namespace weir::bench
