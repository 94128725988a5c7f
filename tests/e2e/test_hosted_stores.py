"""A store in the caller's own process, whose blocking calls take no queue."""

import errno
import signal

from harness.blocks import library_directory
from harness.commands import python
from harness.modules import bucket
from harness.stores import file_stack, key_stack
from harness.timing import AT_ONCE


def host(box, stack, script):
    opening = f"""
        import ctypes, os, signal, struct
        from ctypes import byref, c_int64, c_size_t, c_uint64
        weir, stack = ctypes.CDLL("{library_directory(box)}/libweir.so.0"), ctypes.c_void_p()
        weir.weir_file_open.restype = c_int64
        assert weir.weir_open(None, b"{stack}", byref(stack)) == 0
        def put(value):
            return weir.weir_kv_put(stack, b"key", c_size_t(3), value, c_size_t(len(value)), 0)
        def get():
            return weir.weir_kv_get(stack, b"key", c_size_t(3), ctypes.create_string_buffer(9), c_size_t(9), c_uint64())
        def queues():
            return open("/proc/self/maps").read().count("/queue-")
    """
    return python(opening + script)


def test_keys_need_no_queue_and_do_not_pass_through_fork(box):
    script = """
        print(put(b"value"), get(), get(), queues())
        if os.fork() == 0:
            print(get(), put(b"child"))
            weir.weir_close(stack)
            os._exit(0)
        print(os.wait()[1], put(b"parent"), get())
        weir.weir_close(stack)
    """
    refused = -errno.EINVAL
    assert box.run(host(box, key_stack(box), script)).stdout == f"0 5 5 0\n{refused} {refused}\n0 0 6\n"


def test_a_put_that_waits_for_a_limit_goes_ahead_at_a_stop_signal(box):
    script = """
        signal.signal(signal.SIGTERM, lambda *_: None)
        print("ready")
        print(put(bytes(1_000_000)))
        weir.weir_close(stack)
    """
    process = box.start(host(box, key_stack(box, bucket(rate="1KiB/s")), script))
    assert process.hear() == "ready"
    assert process.outlasts(0.3)
    process.send_signal(signal.SIGTERM)
    assert process.wait(AT_ONCE) == 0
    assert process.hear() == "0"


def test_files_need_no_queue(box):
    script = """
        def open_file(flags):
            return c_int64(weir.weir_file_open(stack, c_int64(), b"other", flags, 0o600))
        def lock(file, command):
            return weir.weir_file_lock(stack, file, command, ctypes.create_string_buffer(struct.pack("h30x", 1)))
        data, room = os.urandom(9 << 20), ctypes.create_string_buffer(10 << 20)
        writer, other = open_file(os.O_CREAT | os.O_WRONLY), open_file(os.O_RDWR)
        print(weir.weir_file_write(stack, writer, data, c_size_t(len(data)), c_uint64(-1)) == len(data))
        size = weir.weir_file_read(stack, other, room, c_size_t(len(room)), c_uint64())
        print(room.raw[:size] == data)
        print(weir.weir_file_read(stack, writer, room, c_size_t(1), c_uint64()), weir.weir_flush(stack), queues())
        of_process, of_open_file = 6, 37
        print(lock(other, of_process), lock(writer, of_process), lock(writer, of_open_file))
        print(weir.weir_file_close(stack, other), lock(writer, of_open_file))
        weir.weir_file_truncate(stack, writer, None, c_int64())
        weir.weir_close(stack)
    """
    stack = file_stack(box, "permissions", "labfs")
    lines = box.run(host(box, stack, script)).stdout.splitlines()
    assert lines == ["True", "True", f"{-errno.EBADF} 0 0", f"0 0 {-errno.EAGAIN}", "0 0"]
    printed = box.run(["store_client", "files", stack], env={"LD_LIBRARY_PATH": str(library_directory(box))}).stdout
    assert " ".join(printed.split()) == "0 13 9 0 0 0 EXDEV 13 ENOTEMPTY final out 0 0 EBADF"
