"""Run by the Python that QGIS is installed in: answers, as JSON, what QGIS sees in some files."""

import json
import os
import sys

from qgis import core
from qgis.PyQt.QtCore import QDateTime, QSize, Qt


def describe(layer, points=(), degrees=()):
    found = {"valid": layer.isValid(), "name": layer.name(), "source": layer.source()}
    found |= {"crs": layer.crs().authid(), "has_crs": layer.crs().isValid()}
    wgs84 = core.QgsCoordinateReferenceSystem("EPSG:4326")
    to_map = core.QgsCoordinateTransform(wgs84, layer.crs(), core.QgsProject.instance())
    places = [core.QgsPointXY(*p) for p in points]
    places += [to_map.transform(core.QgsPointXY(*p)) for p in degrees]
    if isinstance(layer, core.QgsVectorLayer):
        found["colours"] = [colour_at(layer, place) for place in places]
        points = (f.geometry().centroid().asPoint() for f in layer.getFeatures())
        return found | {"points": list(map(list, points))}
    found["values"] = [layer.dataProvider().sample(place, 1)[0] for place in places]
    renderer = layer.renderer()
    if isinstance(renderer, core.QgsSingleBandPseudoColorRenderer):
        found["band"] = renderer.band()
        found["range"] = [renderer.classificationMin(), renderer.classificationMax()]
        found["legend"] = [[label, c.name()] for label, c in renderer.legendSymbologyItems()]
        found["colours"] = [colour_at(layer, place) for place in places]
    return found


def colour_at(layer, place):
    settings = core.QgsMapSettings()
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setOutputSize(QSize(5, 5))
    is_vector = isinstance(layer, core.QgsVectorLayer)
    side = layer.extent().width() / 1000 if is_vector else layer.rasterUnitsPerPixelX() / 4
    settings.setExtent(core.QgsRectangle.fromCenterAndSize(place, side, side))
    job = core.QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    return job.renderedImage().pixelColor(2, 2).name()


def band_at(layer, moment):
    """The band that the time slider chooses. None before QGIS 3.38, where it chooses none."""
    choose = getattr(layer.temporalProperties(), "bandForTemporalRange", None)
    return choose and choose(layer, core.QgsDateTimeRange(moment, moment))


def tree(path, dates=(), **where):
    project = core.QgsProject()
    loaded, message = core.QgsLayerDefinition.loadLayerDefinition(
        path, project, project.layerTreeRoot()
    )
    assert loaded, message
    moments = [QDateTime.fromString(date + "Z", Qt.ISODate) for date in dates]
    return [
        describe(node.layer(), **where)
        | {
            "bands": [band_at(node.layer(), moment) for moment in moments],
            "group": node.parent().name(),
            "on": node.isVisible(),
            "shown": [
                node.layer().temporalProperties().isVisibleInTemporalRange(span)
                for span in (core.QgsDateTimeRange(moment, moment) for moment in moments)
            ],
        }
        for node in project.layerTreeRoot().findLayers()
    ]


def answer(path, **where):
    if path.endswith(".qlr"):
        return tree(path, **where)
    is_vector = path.endswith((".geojson", ".gpkg"))
    kind = core.QgsVectorLayer if is_vector else core.QgsRasterLayer
    return describe(kind(path, "layer"), **where)


if __name__ == "__main__":
    application = core.QgsApplication([], False)
    application.initQgis()
    answers = {name: answer(**request) for name, request in json.load(sys.stdin).items()}
    print(json.dumps(answers), flush=True)
    os._exit(0)  # QGIS can crash as Python tears it down
