"""The grammar of generated prompts: an account of a day in a small town.

A rule lists its choices, with bars between them or else with spaces. A name in braces stands for another rule. The
words are common ones, so that most tokenizers have one token for each.
"""

_RULES = {
    "first_name": """
        Adam Alan Albert Alex Alfred Alice Amy Andrew Ann Anna Anne Anthony Arthur Barbara Ben Benjamin Bernard Bill
        Bob Brian Bruce Carl Carol Catherine Charles Charlie Charlotte Chris Christopher Dan Daniel Dave David Dennis
        Diana Donald Douglas Edward Elizabeth Ellen Emily Emma Eric Eva Francis Frank Fred Gary George Gordon Grace
        Greg Hannah Harold Harry Helen Henry Howard Hugh Ian Isaac Jack Jacob James Jane Jason Jean Jeff Jennifer
        Jessica Jim Joan Joe John Jonathan Joseph Joshua Juan Julia Karen Karl Kate Ken Kevin Kim Laura Lee Leo Lily
        Linda Lisa Louis Lucy Luke Margaret Maria Marie Mark Martha Mary Matt Matthew Max Maya Michael Michelle Mike
        Nancy Nathan Neil Nicholas Nick Oliver Patrick Paul Peter Philip Rachel Ralph Ray Rebecca Richard Robert Robin
        Roger Rose Roy Ruth Ryan Sam Samuel Sara Sarah Simon Stephen Steve Susan Thomas Tim Tom Tony Victor Walter
        William
    """,
    "last_name": """
        Adams Allen Anderson Armstrong Bailey Baker Baldwin Barnes Bell Bennett Bishop Black Blake Booth Bradley Brooks
        Brown Burke Burns Bush Butler Campbell Carroll Carter Chapman Chen Clark Clarke Cohen Cole Collins Cook Cooper
        Cox Cruz Davies Davis Dean Duncan Edwards Ellis Evans Fisher Fletcher Ford Foster Fox Franklin Freeman Garcia
        Gardner Gibson Graham Grant Gray Green Hall Hamilton Harper Harris Harrison Hart Harvey Hayes Henderson Hill
        Holmes Hudson Hughes Hunt Hunter Jackson Johnson Jones Jordan Kelly Kennedy Khan King Knight Kumar Lane
        Lawrence Lewis Liu Lloyd Long Marshall Martin Mason Miller Mills Mitchell Moore Morgan Morris Murphy Murray
        Myers Nelson Newton Owen Palmer Park Parker Perry Peterson Phillips Porter Powell Price Reed Reynolds Rice
        Richardson Roberts Robinson Rogers Ross Russell Scott Shaw Simpson Singh Smith Spencer Stevens Stewart Stone
        Sullivan Taylor Thompson Turner Walker Wallace Wang Ward Warren Watson Webb Wells West White Williams Wilson
        Wood Wright Yang Young Zhang
    """,
    "handled": """
        bought sold found needed wanted carried brought ordered collected counted checked moved packed stored shipped
        borrowed offered showed made built designed painted cleaned washed tested examined compared selected chose
        picked received delivered returned kept saved shared traded gathered loaded lifted dropped lost noticed saw
        described mentioned requested recommended preferred liked loved used tried replaced removed arranged sorted
        measured marked wrapped covered displayed imported supplied provided prepared produced discovered
    """,
    "quality": """
        new old small large heavy light cheap expensive simple plain red blue green yellow white black brown gray dark
        bright wooden metal plastic modern ancient strong thin thick long short wide narrow round square clean dirty
        broken spare extra special ordinary unusual rare useful beautiful strange familiar local foreign better
        smaller larger older newer tiny huge solid smooth rough valuable fine proper similar different
    """,
    "things": """
        tools boxes chairs tables baskets bottles cups plates bags shoes boots toys frames pipes wheels boards tiles
        pots keys boats lamps instruments machines containers doors windows beds blocks bricks cables rings signs
    """,
    "thing": """
        box chair table basket bottle bag frame pipe wheel boat lamp clock engine pump camera radio bicycle truck door
        window gate fence roof bench desk mirror bell printer stove
    """,
    "paper": """
        letter report note list map plan contract schedule budget article message proposal manual diary invoice survey
        drawing record form summary
    """,
    "job": """
        teacher doctor nurse farmer driver engineer manager student artist writer baker pilot captain mayor judge
        lawyer editor officer owner builder guide guard cook coach scientist designer merchant sailor neighbor visitor
    """,
    "manner": "young old new local tired busy careful friendly quiet patient nervous senior retired curious",
    "relative": "brother sister mother father daughter son friend partner uncle cousin colleague assistant",
    "people": """
        children students workers neighbors visitors farmers customers volunteers parents guests teachers residents
    """,
    "place": """
        market station library school office kitchen garden harbor bridge factory hospital museum hotel farm church
        workshop store bank theater park airport village
    """,
    "topic": """
        weather price harvest journey election festival traffic budget future project meeting accident storm rent
        wedding results repairs delay rules costs
    """,
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "month": "January February March April May June July August September October November December",
    "daytime": "morning afternoon evening",
    "event": "lunch|dinner|breakfast|work|the meeting|the storm|the holiday|the lesson|the concert|the long winter",
    "number": "two three four five six seven eight nine ten twelve twenty several",
    "span": "minutes hours days weeks",
    "state": "late ready closed empty crowded quiet open busy cold full",
    "person": """
        the {job}|the {job}|the {manner} {job}|a {manner} {job}|{first_name}|{first_name} {last_name}|her {relative}
        |his {relative}|the {people}|some of the {people}|one of the {people}
    """,
    "when": """
        On {day}|On {day} {daytime}|In {month}|Early in {month}|Later that {daytime}|The next {daytime}|After {event}
        |Before {event}|After {number} {span}|In the end|At first|Meanwhile|However|As usual|Once again|By then
        |For the first time|A few {span} later|When the {place} was {state}|Although it was late|To be safe
    """,
    "reason": """
        the {place} was {state}|the {thing} was too {size}|nobody else had time|it had started to rain
        |the {paper} was not clear|{person} had asked for it|there was little money left|the {people} were waiting
        |the road to the {place} was closed|the {topic} mattered to everyone|{person} was away
    """,
    "size": "old small large heavy expensive weak",
    "subject": """
        The {job}|The {manner} {job}|The {people}|{first_name}|{first_name} {last_name}|She|He|They|We|Her {relative}
        |His {relative}|My {relative}|Most of the {people}|A {job} from the {place}|{when}, {person}|{when}, {person}
        |{when}, {person}|{when}, she|{when}, he|{when}, we
    """,
    "action": """
        {handled} the {quality} {thing}|{handled} {number} {quality} {things}|{handled} some {things}
        |read the {paper} again|wrote a short {paper} about the {topic}|signed the {paper}|sent the {paper} to {person}
        |asked {person} about the {topic}|talked with {person}|waited for {person}|walked to the {place}
        |drove back to the {place}|tried to repair the {thing}|decided to sell the {thing}|agreed to help {person}
        |looked for the missing {paper}|explained the {topic} to {person}|spent {number} {span} on the {paper}
        |worried about the {topic}|promised to visit the {place}|met {person}|thanked {person} for the {things}
        |found a mistake in the {paper}|paid for the {things}|learned how to use the {thing}|changed the {paper}
    """,
    "setting": """
        |||||at the {place}|near the {place}|behind the old {place}|on {day}|that {daytime}|before {event}
        |after {event}|with {person}|on the way to the {place}|without a word|as soon as possible|for the second time
    """,
    "ending": """
        .|.|.|.|.|.|because {reason}.|because {reason}.|, although {reason}.|, since {reason}.|, and then {action}.
        |, and later {action}.|, but {reason}.|while {person} {action}.|, so {person} {action}.|, which took a while.
    """,
    # What completes an opening such as "Anna Baker bought new".
    "opening_end": "{things}.|{things} {setting}.|{things} {setting} {ending}",
    "short_sentence": """
        Good.|Yes.|Nobody knew.|It worked.|Time passed.|That was all.|It was late.|The {people} agreed.
        |The {place} was {state}.|{first_name} was not sure.|It was a long day.
        |Nothing else happened that {daytime}.|{subject} {action}.
    """,
}
RULES = {name: [each.strip() for each in text.split("|" if "|" in text else None)] for name, text in _RULES.items()}
SENTENCE = ("subject", "action", "setting", "ending")
OPENING = ("first_name", "last_name", "handled", "quality")  # the rules with the most choices
