"""Members of a zip file, which are only ever read into memory."""

import zipfile
import zlib

from vkviz_runtime.errors import InputError
from vkviz_runtime.limits import MAX_UNPACKED_BYTES, check_limit

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)  # the last is for a password, or a later version


def check_member(member: zipfile.ZipInfo) -> None:
    if member.compress_type == zipfile.ZIP_DEFLATED:
        check_limit(member.file_size, MAX_UNPACKED_BYTES, "bytes when unpacked", f"its member {member.filename}")
    elif member.compress_type != zipfile.ZIP_STORED:  # zipfile unpacks the others without any bound
        raise InputError(f"its member {member.filename} is neither stored nor deflated; zip it again in the usual way")
