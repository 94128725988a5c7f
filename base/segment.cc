#include "base/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <bit>
#include <boost/interprocess/mapped_region.hpp>
#include <weir/quantity.hpp>

#include "base/messages.hpp"

namespace weir {
namespace {

namespace interprocess = boost::interprocess;

/// Lets Boost map a descriptor, which still works when somebody has deleted the file.
struct Mappable {
  int descriptor;
  [[nodiscard]] interprocess::mapping_handle_t get_mapping_handle() const { return {descriptor, false}; }
};

}  // namespace

struct Segment::Parts {
  Parts(std::filesystem::path name, bool exists) : path{std::move(name)}, is_published{exists} {}
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() {
    if (!is_published) ::unlink(draft().c_str());
  }

  [[nodiscard]] std::string draft() const { return path.string() + ".new"; }

  Result<> map(size_t length) {
    if (regions.empty() || regions.back().get_size() < length) {
      try {
        regions.emplace_back(Mappable{file.get()}, interprocess::read_write, 0, std::bit_ceil(length));
      } catch (const interprocess::interprocess_exception& error) {
        return fail("cannot map {}: {}", in_quotes(path.string()), error.what());
      }
    }
    size = length;
    return {};
  }

  std::filesystem::path path;
  bool is_published;
  Descriptor file;
  size_t size = 0;
  std::vector<interprocess::mapped_region> regions;
};

Segment::Segment(std::unique_ptr<Parts> parts) : parts_{std::move(parts)} {}
Segment::Segment(Segment&& other) noexcept = default;
Segment& Segment::operator=(Segment&& other) noexcept = default;
Segment::~Segment() = default;

Result<Segment> Segment::create(const std::filesystem::path& path, size_t size) {
  auto parts = std::make_unique<Parts>(path, false);
  ::unlink(parts->draft().c_str());
  parts->file = Descriptor{::open(parts->draft().c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
  if (!parts->file) return system_failure("cannot create {}", in_quotes(path.string()));
  // The umask may have taken rights from the owner.
  ::fchmod(parts->file.get(), 0600);
  Segment segment{std::move(parts)};
  WEIR_TRY(segment.grow(size));
  return segment;
}

Result<Segment> Segment::create_unnamed(size_t size) {
  auto parts = std::make_unique<Parts>("", true);
  parts->file = Descriptor{::memfd_create("weir", MFD_CLOEXEC)};
  if (!parts->file) return system_failure("cannot make shared memory");
  // Otherwise a process that is given a read-only descriptor could reopen it through /proc for writing.
  ::fchmod(parts->file.get(), 0600);
  Segment segment{std::move(parts)};
  WEIR_TRY(segment.grow(size));
  return segment;
}

Result<Segment> Segment::open(const std::filesystem::path& path) {
  auto parts = std::make_unique<Parts>(path, true);
  parts->file = Descriptor{::open(path.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC)};
  struct stat status {};
  if (!parts->file || ::fstat(parts->file.get(), &status) != 0) {
    return system_failure("cannot open {}", in_quotes(path.string()));
  }
  if (status.st_uid != ::geteuid() || status.st_size == 0) return fail("{} is not a segment", in_quotes(path.string()));
  WEIR_TRY(parts->map(static_cast<size_t>(status.st_size)));
  return Segment{std::move(parts)};
}

Result<> Segment::publish() {
  if (::rename(parts_->draft().c_str(), parts_->path.c_str()) != 0) {
    return system_failure("cannot publish {}", in_quotes(parts_->path.string()));
  }
  parts_->is_published = true;
  return {};
}

void Segment::remove() { ::unlink(parts_->path.c_str()); }

Result<> Segment::grow(size_t size) {
  if (size <= parts_->size) return {};
  const auto have = static_cast<off_t>(parts_->size);
  do {
    errno = ::posix_fallocate(descriptor(), have, static_cast<off_t>(size) - have);
  } while (errno == EINTR);
  if (errno != 0) {
    return system_failure("cannot reserve the {} of shared memory needed in {}",
                          rounded_bytes(static_cast<double>(size)), in_quotes(parts_->path.parent_path().string()));
  }
  return parts_->map(size);
}

Result<Descriptor> Segment::reopen(bool is_writable) const {
  const int flags = (is_writable ? O_RDWR : O_RDONLY) | O_CLOEXEC;
  Descriptor file{::open(link_in_proc(descriptor()).c_str(), flags)};
  if (!file) file = Descriptor{::open(parts_->path.c_str(), flags | O_NOFOLLOW)};
  if (!file) return system_failure("cannot open {}", in_quotes(parts_->path.string()));
  return file;
}

std::byte* Segment::data() const { return static_cast<std::byte*>(parts_->regions.back().get_address()); }
size_t Segment::size() const { return parts_->size; }
size_t Segment::mapped_size() const { return parts_->regions.back().get_size(); }
int Segment::descriptor() const { return parts_->file.get(); }

}  // namespace weir
