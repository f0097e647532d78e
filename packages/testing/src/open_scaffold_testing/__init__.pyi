from .answers import ScriptedAnswers as ScriptedAnswers
from .bus_contract import EventBusContract as EventBusContract
from .clock import ManualClock as ManualClock
from .prefixes import check_every_prefix as check_every_prefix
from .store_contract import EventStoreContract as EventStoreContract
