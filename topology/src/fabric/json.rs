//! A partition as text, so that a scheduler can hand it to a job.

use std::str::FromStr;

use nojson::{JsonParseError, RawJson, RawJsonValue};

use super::partition::Parts;
use super::{Error, Form, Link, Partition, Shape, SwitchSetting};

const VERSION: u32 = 1;

impl Partition {
    /// One line of JSON, which [`parse`](str::parse) reads back.
    pub fn to_json(&self) -> String {
        let link = |link: Link| {
            nojson::object(move |f| {
                f.member("number", link.number)?;
                f.member("dimension", link.dimension)?;
                f.member("units", link.units)?;
                f.member("ports", link.ports)
            })
        };
        let setting = |setting: SwitchSetting| {
            nojson::object(move |f| {
                f.member("unit", setting.unit)?;
                f.member("dimension", setting.dimension)?;
                f.member("ports", setting.ports)
            })
        };
        let (links, settings) = (self.links().iter().copied(), self.settings().iter().copied());
        let object = nojson::object(|f| {
            f.member("version", VERSION)?;
            f.member("machine", self.machine().extents())?;
            f.member("shape", self.shape().extents())?;
            f.member("form", self.form().to_string())?;
            f.member("units", self.units())?;
            f.member("links", nojson::array(|f| f.elements(links.clone().map(link))))?;
            f.member("settings", nojson::array(|f| f.elements(settings.clone().map(setting))))
        });
        object.to_string()
    }
}

impl FromStr for Partition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts =
            RawJson::parse(text.trim_start_matches('\u{feff}')).and_then(|it| parts(it.value()));
        parts.map(Self::new).map_err(|why| {
            let text = format!(
                "this is not a partition: {why}; give one object that `selvedge torus allocate \
                 --json` printed"
            );
            Error::Invalid { text }
        })
    }
}

fn member<'t, 'r>(
    object: RawJsonValue<'t, 'r>,
    name: &str,
) -> Result<RawJsonValue<'t, 'r>, JsonParseError> {
    object.to_member(name)?.required()
}

fn parts(object: RawJsonValue) -> Result<Parts, JsonParseError> {
    let version = member(object, "version")?;
    if u32::try_from(version)? != VERSION {
        return Err(version.invalid(format!("this release reads only version {VERSION}")));
    }
    let shape = |name: &str| {
        let extents = member(object, name)?;
        Shape::new(&Vec::try_from(extents)?).map_err(|why| extents.invalid(why))
    };
    let (machine, shape) = (shape("machine")?, shape("shape")?);
    let form = member(object, "form")?;
    let form = match &*form.to_unquoted_string_str()? {
        "mesh" => Form::Mesh,
        "torus" => Form::Torus,
        _ => return Err(form.invalid("the form is neither mesh nor torus")),
    };
    let units: Vec<usize> = member(object, "units")?.try_into()?;
    if units.len() != shape.volume() || shape.dimensions() != machine.dimensions() {
        return Err(object.invalid("the shape does not agree with the units, or with the machine"));
    }
    let link = |link: RawJsonValue| {
        Ok(Link {
            number: member(link, "number")?.try_into()?,
            dimension: member(link, "dimension")?.try_into()?,
            units: member(link, "units")?.try_into()?,
            ports: member(link, "ports")?.try_into()?,
        })
    };
    let setting = |setting: RawJsonValue| {
        Ok(SwitchSetting {
            unit: member(setting, "unit")?.try_into()?,
            dimension: member(setting, "dimension")?.try_into()?,
            ports: member(setting, "ports")?.try_into()?,
        })
    };
    let links = member(object, "links")?.to_array()?.map(link);
    let settings = member(object, "settings")?.to_array()?.map(setting);
    let links = links.collect::<Result<_, JsonParseError>>()?;
    let settings = settings.collect::<Result<_, JsonParseError>>()?;
    Ok(Parts { machine, shape, form, units, links, settings })
}
