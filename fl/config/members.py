"""Options of the models that combine several kernels."""

from fl.config.fields import section


@section
class MemberOptions:
    pass
