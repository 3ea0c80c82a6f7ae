"""LIKE, SIMILAR TO and regular expressions."""


def texts(*values):
    return ("TEXT", ["NULL", *("'" + value.replace("'", "''") + "'" for value in values)])


def words(text):
    return texts(*text.split())


LIKE_PATTERNS = r"% _ ___ abc a% %c %b% a_c a\%c a\_c a\\c \a% %b_a% %_c%c a%%c _é_ %É_ is i_ a.c"
SAMPLES = {
    "text": texts("", "abc", "ABC", "abcabc", "a%c", "a_c", "a\\c", "a\nc", "éÉ😀", "İſ"),
    "like": texts("", *LIKE_PATTERNS.split()),
    "escaped": words(r"a#%c a#_c a\c a%%c aé_c A_C"),
    "escape": texts("", "#", "%", "é", "##"),
    "similar": words(
        r"abc a % a_c a.c (a|é)% (abc)+ (abc){2} a\%c a[%_]c a[^]%]c [[:alpha:]]* \w+ a|abc ^abc$ ab?c* (a a**"
    ),
    "marked": words(r'%#"b#"% #"%#"c %#"_ a% #"a|ab#"% %#"(b|c)+#"%'),
    "subject": texts("", "abc", "aab abab", "Order 66, é1", "a\nb\n", "a{b}]-\\.\b"),
    "syntax": words(
        r"a.b ^b b$ \Aa b\Z \mab b\M \y\w \Y. [[:<:]]é \b \B \d+ \D+ \s\S \w+$ \W \x61 \u00e9 \141 \n \cJ \. "
        r"a{b a{,2} a{2} a{1,}b } ] []a]+ [^]a]+ [a-]+ [--a]+ [\d,]+ [^\w] [a&&b]+ [[:upper:]] [[:punct:]]+ "
        r"[[.a.][=b=]]+ ***=a{b} ***:a+ (?i)ORDER (?n)^b$ (?q). a(?#note)b () a|"
    ),
    "invalid": words(r"( ) [a a** *a ^* a{2,1} a{256} a{1 \ \q \p{L} \1 [b-a] [a-c-e] [[:word] [[:nope:]] (?z)a a(?i)"),
    "repeats": texts("", "abcd", "aaa", "ababc", "éab é"),
    "greedy": words(
        r"a|ab (a|ab)(c|bcd)(d*) (a|ab)(b?c) a*?b* (a*?)(b*) (a+?)(.*)$ (.*?)(b+) (.*)(b+) a?(?:ab)?(b?) (a*)* (a*)+ "
        r"(a+)+ (a+)* (a+?)* (a*?)* (a+){2} (a|aa){0,2} ^(a+)+?$ (?:(a)|(b))* (x)?a (a){0}b ((a)(b)?)+ a*a*?(a*) "
        r"(?:a+?){1,1}b* (\w+|x)\y(.*) (.*)\m(é|a)"
    ),
    "pattern": texts("", "b", "B", "a|ab", "b*", "(a)(x)?(b)", "^.", ".$", "[^a]+", "\\s+", "a b # c"),
    "flags": texts("", "i", "n", "p", "w", "x", "q", "ic", "g", "gi", "z"),
    "line": texts("ab\nAB é"),
    "replacement": texts("", "é", r"<\1\2\3\4>", r"\&\&", r"\\1", r"\0\x$1", "\\"),
    "start": ("INTEGER", ["NULL", "0", "1", "3", "8", "9", "2147483647"]),
    "number": ("INTEGER", ["NULL", "-1", "0", "1", "2"]),
    "group": ("INTEGER", ["0", "1", "2", "3", "4"]),
}

EXPRESSIONS = [
    "{text} LIKE {like}",
    "{text} NOT LIKE {like}",
    "{text} ILIKE {like}",
    "{text} LIKE 'a%'",
    "{text} LIKE '%c'",
    "{text} LIKE '%b%'",
    "{text} LIKE '%'",
    "{text} LIKE {escaped} ESCAPE '#'",
    "{text} LIKE {escaped} ESCAPE ''",
    "{text} ILIKE {escaped} ESCAPE 'é'",
    "{text} SIMILAR TO {similar}",
    "{text} NOT SIMILAR TO {escaped} ESCAPE '#'",
    "substring({text}, {marked}, '#')",
    """substring('a', '#"#"#"', '#')""",
    "substring('a%c', {escaped}, {escape})",
    "{subject} ~ {syntax}",
    "{subject} !~ {pattern}",
    "{subject} ~* {pattern}",
    "{text} !~* '[à-ÿ]{{2}}|[[:lower:]]B|S'",
    "substring({subject} FROM {syntax})",
    "'a' ~ {invalid}",
    "regexp_count('a', {invalid})",
    "regexp_match({repeats}, {greedy})",
    "substring({repeats}, {greedy})",
    r"regexp_replace({repeats}, {greedy}, '<\&,\1>', 'g')",
    "regexp_like({subject}, {pattern})",
    "regexp_like({line}, {pattern}, {flags})",
    "regexp_match({line}, {pattern}, {flags})",
    "regexp_matches({subject}, {pattern})",
    "regexp_matches({line}, {pattern}, {flags})",
    "regexp_count({subject}, {pattern})",
    "regexp_count({line}, {pattern}, {start})",
    "regexp_count({line}, {pattern}, 2, {flags})",
    "regexp_substr({subject}, {pattern})",
    "regexp_substr({line}, {pattern}, {start})",
    "regexp_substr({line}, {pattern}, 1, {number})",
    "regexp_substr({line}, {pattern}, 1, 2, {flags})",
    "regexp_substr({line}, {pattern}, 1, {number}, 'i', {group})",
    "regexp_instr({subject}, {pattern})",
    "regexp_instr({line}, {pattern}, {start})",
    "regexp_instr({line}, {pattern}, 2, {number})",
    "regexp_instr({line}, {pattern}, 1, 1, {number})",
    "regexp_instr({line}, {pattern}, 1, 2, 1, {flags})",
    "regexp_instr({line}, {pattern}, 1, 2, 0, 'i', {group})",
    ("regexp_instr({line}, {pattern}, 1, 2, 'i')", "regexp_instr({line}, {pattern}, 1, 2, 0, 'i')"),
    ("regexp_instr({line}, {pattern}, 1, 1, '', {group})", "regexp_instr({line}, {pattern}, 1, 1, 0, '', {group})"),
    "regexp_replace({line}, {pattern}, {replacement})",
    "regexp_replace({subject}, {pattern}, '-', 'g')",
    "regexp_replace({line}, {pattern}, '-', {flags})",
    "regexp_replace({line}, {pattern}, '-', {start})",
    "regexp_replace({line}, {pattern}, '-', 2, {number})",
    "regexp_replace({line}, {pattern}, '-', 1, {number}, 'gi')",
    "regexp_split_to_array({subject}, {pattern})",
    "regexp_split_to_array({line}, {pattern}, {flags})",
    "regexp_split_to_table({subject}, {pattern})",
    "regexp_split_to_table({line}, {pattern}, 'i')",
    ("{text} LIKE 'a\\'", "CASE WHEN {text} IS NOT NULL THEN false END"),
]
