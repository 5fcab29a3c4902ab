//! Linux's names for the numbers that the C library's functions take and leave, as they are on x86-64.
//!
//! A trace can be read on another system, whose own constants would be wrong for it.

/// From 1 on. Two numbers have none.
const ERRNO_NAMES: &str = "EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT \
    ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK \
    EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP - ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST \
    ELNRNG EUNATCH ENOCSI EL2HLT EBADE EBADR EXFULL ENOANO EBADRQC EBADSLT - EBFONT ENOSTR ENODATA ETIME ENOSR ENONET \
    ENOPKG EREMOTE ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG ELIBACC \
    ELIBBAD ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT \
    EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH \
    ENETRESET ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN \
    EHOSTUNREACH EALREADY EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE \
    ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL EHWPOISON";

/// One that has the bits of another comes before that.
const OPEN_FLAGS: [(u64, &str); 16] = [
    (0o100, "O_CREAT"),
    (0o200, "O_EXCL"),
    (0o400, "O_NOCTTY"),
    (0o1000, "O_TRUNC"),
    (0o2000, "O_APPEND"),
    (0o4000, "O_NONBLOCK"),
    (0o4010000, "O_SYNC"),
    (0o10000, "O_DSYNC"),
    (0o40000, "O_DIRECT"),
    (0o100000, "O_LARGEFILE"),
    (0o20200000, "O_TMPFILE"),
    (0o200000, "O_DIRECTORY"),
    (0o400000, "O_NOFOLLOW"),
    (0o1000000, "O_NOATIME"),
    (0o2000000, "O_CLOEXEC"),
    (0o10000000, "O_PATH"),
];

pub fn errno(number: u64) -> Option<&'static str> {
    ERRNO_NAMES.split(' ').nth(usize::try_from(number).ok()?.checked_sub(1)?).filter(|&name| name != "-")
}

pub fn open_flags(flags: u64) -> String {
    let mut text = ["O_RDONLY", "O_WRONLY", "O_RDWR", "O_ACCMODE"][flags as usize & 3].to_owned();
    let mut rest = flags & !3;
    for (bits, name) in OPEN_FLAGS {
        if rest & bits == bits {
            rest &= !bits;
            text = text + "|" + name;
        }
    }
    if rest == 0 { text } else { format!("{text}|{rest:#x}") }
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
#[test]
fn the_names_are_those_of_the_c_library() {
    unsafe extern "C" {
        safe fn strerrorname_np(number: i32) -> *const std::ffi::c_char;
    }
    for number in 1..=133 {
        let name = strerrorname_np(number);
        // SAFETY: null, or a string that stays.
        let name = (!name.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(name) }.to_str().unwrap());
        assert_eq!(errno(number as u64), name, "{number}");
    }
    let flags = libc::O_RDWR | libc::O_SYNC | libc::O_TMPFILE | libc::O_CLOEXEC | 1 << 30;
    assert_eq!(open_flags(flags as u64), "O_RDWR|O_SYNC|O_TMPFILE|O_CLOEXEC|0x40000000");
}
