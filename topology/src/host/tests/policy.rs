use crate::host::Policy;

#[test]
fn words_and_lists_parse_and_print_back() {
    let cases = [
        (" AUTO ", Policy::Auto, "auto"),
        ("On", Policy::On, "on"),
        ("true", Policy::On, "on"),
        ("YES", Policy::On, "on"),
        ("off", Policy::Off, "off"),
        ("False", Policy::Off, "off"),
        ("no", Policy::Off, "off"),
        ("0", Policy::Cpus(vec![0]), "0"),
        ("1", Policy::Cpus(vec![1]), "1"),
        ("0, 2 ,4 - 7", Policy::Cpus(vec![0, 2, 4, 5, 6, 7]), "0,2,4-7"),
        ("3,1-3,1", Policy::Cpus(vec![3, 1, 2]), "3,1-2"),
    ];
    for (text, policy, printed) in cases {
        assert_eq!(text.parse().as_ref(), Ok(&policy));
        assert_eq!(policy.to_string(), printed);
        assert_eq!(printed.parse(), Ok(policy));
    }
}

#[test]
fn a_bad_value_is_refused_with_the_choices() {
    let huge = ["8192", "0-18446744073709551615", "0-99999999999999999999999"];
    for text in ["", "maybe", "1,", "1,,2", "-1", "7-4", "1-2-3", "1 2"].into_iter().chain(huge) {
        let error = text.parse::<Policy>().unwrap_err();
        assert!(error.contains("auto, on, off") && error.contains("0,2,4-7"), "{text}: {error}");
    }
}
