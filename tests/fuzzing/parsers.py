"""Every parser that takes bytes from outside. Call one with an empty folder."""

from tests.fuzzing import files, messages

PARSERS = {
    parser.__name__: parser
    for parser in (
        messages.requests,
        messages.replies,
        messages.flower_requests,
        messages.flower_replies,
        messages.enrolment_requests,
        messages.enrolment_replies,
        files.invitations,
        files.slides,
        files.images,
        files.hdf5_features,
        files.tensor_features,
        files.release_notes,
    )
}
