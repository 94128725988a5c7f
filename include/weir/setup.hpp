// The argument of a module's `configure`. `weir check` also runs `configure`, so it must have no side effects.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <weir/context.hpp>
#include <weir/options.hpp>

namespace weir {

class Setup {
 public:
  /// The channel `name`, to which this module sends requests.
  virtual Result<ChannelId> feed_channel(const Located<std::string>& name) = 0;
  /// The channel `name`, for which this module has options. Warns if no module sends requests to that channel.
  virtual Result<ChannelId> use_channel(const Located<std::string>& name) = 0;
  /// Reserves room for the channels that Host::channel_for makes.
  virtual void make_channels_on_demand() = 0;
  /// The module `id`, to which this module may forward requests.
  virtual Result<ModuleIndex> edge_to(const Located<std::string>& id) = 0;
  /// Declares that this module never forwards a request to the module that follows it by default.
  virtual void never_falls_through() = 0;
  /// Declares that `submit` reads the caller's thread name or context, which take time to keep current.
  virtual void reads_thread() = 0;
  /// Declares that the stack stores its own files, rather than governing calls to the kernel's file systems.
  virtual void holds_files() {}
  /// Declares that `submit` reads the data of calls that programs make themselves. That data must then cross the ring.
  virtual void reads_data() {}
  /// Declares that this module caches state from the modules below it. The runtime stops and restarts the module when a
  /// driver, or another module that declares this, is replaced.
  virtual void remembers_the_rest() {}
  virtual void warn(Position where, std::string message) = 0;

  /// Copies `items` into the module's flat data, for Context::data.
  template <class T>
  Slice<T> store(std::span<const T> items) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 8);
    return {store_bytes(std::as_bytes(items)), static_cast<uint32_t>(items.size())};
  }

 protected:
  ~Setup() = default;
  /// Returns the offset of the copy, a multiple of 8.
  virtual uint32_t store_bytes(std::span<const std::byte> bytes) = 0;

  // The first release ended here, and the order of virtual functions is fixed.
 public:
  /// Adds shared memory after the module's `Shared`, for Context::shared_bytes. If a change of options changes the
  /// size, all of it starts again from zero.
  virtual void reserve(Bytes /*size*/) {}
  /// An absolute path as requests would have it: without symbolic links, `.`, `..` or a last slash. It need not exist.
  virtual Result<std::string> resolve(const Located<std::string>& path) { return path.value; }
  /// Warns if no request that reaches this stack can have a path within `directory`, which `resolve` gave.
  virtual void expect_paths_in(const Located<std::string>& /*directory*/) {}
  /// The directory on which the stack is mounted, as `resolve` gives it.
  virtual std::string mount_point() { return "/"; }
  /// Declares that this module keeps what it answers in a cache that callers read by themselves; see
  /// <weir/shared_cache.hpp>. With no `size`, the runtime chooses one. Only root and the runtime's user may read the
  /// cache, unless it `is_for_all_allowed`.
  virtual void shares_cache(std::optional<Bytes> /*size*/, const Located<bool>& /*is_for_all_allowed*/) {}
  /// Declares that this module does nothing to a read but check owners and modes, which a caller can do by itself.
  virtual void only_checks_modes() {}
};

}  // namespace weir
